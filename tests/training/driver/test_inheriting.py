"""A fit takes over from its `init_model` all that is not given anew."""

import numpy as np
import pandas as pd
import pytest

import dboost
from tests.disturbing import at_round, text_of
from tests.released.calls import DATA, STORED
from tests.settings import PLAIN
from tests.tables import features_and, mixed_table
from tests.training.driver.test_penalties import Scaled

FIRST = {
    "target": "grade",
    "exclude": ["amount", "flag", "noise"],
    "categorical": ["steps"],
    "weight": "weight",
    "time": "id",
    "valid": 0.2,
    "max_bins": 32,
    "max_leaves": 5,
    "learning_rate": 0.4,
    "class_weight": {"top": 2},
    "interaction_constraints": [["level", "colour"]],
    "category_statistics": False,
}
AMOUNT = features_and("amount") | {"n_estimators": 2}


def test_continuing_with_nothing_given_is_one_longer_fit(table, tmp_path):
    dboost.train(table, **FIRST, n_estimators=2).save(tmp_path / "first.json")
    continued = dboost.train(table, init_model=tmp_path / "first.json", valid=0.2)
    whole = dboost.train(table, **FIRST, n_estimators=4)
    np.testing.assert_allclose(continued.predict_raw(table), whole.predict_raw(table), atol=1e-9)
    assert continued.parameters == {**whole.parameters, "n_estimators": 2}


def test_defaults_are_derived_again_and_given_values_stay(table):
    tiny = table[:100].to_pandas().assign(weight=1e-4)
    first = dboost.train(
        tiny, **AMOUNT, weight="weight", min_samples_leaf=1, monotone_constraints={"level": 1}
    )
    found = dboost.train(table, init_model=first, learning_rate=0.2).parameters
    names = "reg_lambda", "subsample", "min_samples_leaf", "learning_rate", "monotone_constraints"
    assert [found[name] for name in names] == [5, 0.8, 1, 0.2, {"level": 1}]
    with pytest.raises(dboost.DataError, match="give weight=None"):
        dboost.train(table.drop_columns("weight"), init_model=first)
    assert dboost.train(table, init_model=first, weight=None).feature_names == first.feature_names


def test_a_model_of_the_first_release_passes_on_what_it_recorded():
    first = dboost.load(STORED / "models/identity.json")
    model = dboost.train(STORED / DATA, init_model=first, n_estimators=1)
    assert model.feature_names == first.feature_names
    assert "code" in model.ensemble.setup["categorical"]
    model = dboost.train(STORED / DATA, init_model=STORED / "models/logit.json")
    assert (model.best_iteration, model.parameters["max_depth"], model.ensemble.target.weight) == (
        8,
        3,
        "weight",
    )


def test_prepared_data_must_agree_or_say_otherwise(table):
    first = dboost.train(table, **AMOUNT)
    with dboost.prepare(table, "amount", max_bins=8) as data:
        assert dboost.train(data, init_model=first).feature_names == first.feature_names
    with (
        dboost.prepare(table.drop(["level"]), "amount") as data,
        pytest.raises(dboost.ParameterError, match="in features"),
    ):
        dboost.train(data, init_model=first)
    with dboost.prepare(table, **features_and("amount")) as data:
        assert dboost.train(data, init_model=first).best_iteration == 4


def test_an_estimator_inherits_parameters_but_not_arguments_of_fit(table):
    X, y = table.select(["level", "steps"]).to_pandas(), table["amount"].to_numpy()
    first = dboost.DBoostRegressor(n_estimators=2, monotone_constraints={1: -1}).fit(X, y, np.ones(len(y)))
    second = dboost.DBoostRegressor(init_model=first.model_).fit(X, y)
    assert second.model_.parameters == first.model_.parameters


@pytest.mark.parametrize(
    ("first", "given", "cause"),
    [
        ({}, {"monotone_constraints": {"level": -1}}, "cannot hold for 'level'"),
        ({"objective": Scaled(1.0)}, {}, "objective 'scaled'"),
    ],
)
def test_what_cannot_be_continued_is_refused(first, given, cause, table):
    with pytest.raises(dboost.ParameterError, match=cause):
        dboost.train(table, init_model=dboost.train(table, **AMOUNT, **first), **given)


@pytest.mark.parametrize("valid", [0.2, mixed_table(500, seed=1)], ids=["share", "table"])
def test_the_starting_model_can_stay_the_best(valid, table, models, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    first = models["amount"]
    harmful = {"init_model": first, "valid": valid, "learning_rate": 9, "early_stopping_rounds": 3}
    model = dboost.train(table, **harmful)
    assert (model.best_iteration, len(model.ensemble.rounds)) == (8, 11)
    expected = first.history["valid"]["rmse"][-1] if valid == 0.2 else dboost.evaluate(first, valid)["rmse"]
    assert model.history["valid"]["rmse"][7] == pytest.approx(expected)
    with pytest.raises(KeyboardInterrupt):
        dboost.train(table, **harmful, checkpoint=tmp_path, callbacks=[at_round(2, interrupt)])
    assert text_of(dboost.train(table, **harmful, checkpoint=tmp_path)) == text_of(model)


def test_a_large_tree_is_replayed_by_a_shallow_fit():
    random = np.random.default_rng(0)
    shop, (a, b) = random.integers(20, size=30_000), random.random((2, 30_000))
    frame = pd.DataFrame({"shop": shop.astype(str), "a": a, "b": b, "y": shop + a + b})
    deep = {"n_estimators": 1, "max_depth": None, "learning_rate": 1, "reg_lambda": 0}
    first = dboost.train(frame, "y", **PLAIN | deep)
    assert len(first.ensemble.trees[0].nodes) > 2**15
    model = dboost.train(frame, init_model=first, max_depth=1)
    assert model.history["train"]["rmse"][1] <= first.history["train"]["rmse"][0] + 1e-9
