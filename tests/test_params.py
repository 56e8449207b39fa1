"""Mistaken parameters get an error that says what to write."""

import pytest

import dboost


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"eta": 0.1}, "'learning_rate'"),
        ({"gamma": 1}, "'min_split_gain'"),
        ({"max_dpeth": 3}, "Did you mean 'max_depth'"),
        ({"objective": "binery"}, "Did you mean 'binary'"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"n_estimators": 2.5}, "n_estimators must be"),
        ({"subsample": 0}, "subsample must be"),
        ({"max_bins": 257}, "max_bins must be"),
        ({"memory_limit": "plenty"}, "memory_limit must be"),
        ({"valid": 1.5}, "valid must be"),
        ({"early_stopping_rounds": 5}, "needs validation data"),
        ({"features": ["flag"]}, "cannot also be a feature"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_mistake_is_explained(parameters, advice, table):
    with pytest.raises(dboost.ParameterError, match=advice):
        dboost.train(table, "flag", **parameters)


@pytest.mark.parametrize(("target", "objective"), [("grade", "auto"), ("flag", "multiclass")])
def test_a_monotone_constraint_cannot_hold_for_competing_classes(target, objective, table):
    with pytest.raises(dboost.ParameterError, match="cannot hold"):
        dboost.train(table, target, objective=objective, monotone_constraints={"level": 1})


@pytest.mark.parametrize(("objective", "levels"), [("auto", ["WARNING"]), ("squared_error", [])])
def test_few_whole_labels_taken_for_regression_get_a_warning(objective, levels, table, caplog):
    dboost.train(table, "steps", features=["level"], objective=objective, n_estimators=1)
    assert [record.levelname for record in caplog.records if "whole values" in record.message] == levels
