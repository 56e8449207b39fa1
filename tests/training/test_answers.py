"""The learner against sums done by hand, a plain learner and XGBoost."""

import numpy as np
import pyarrow as pa
import pytest
import xgboost

import dboost
from tests import plain_learner
from tests.settings import ONE_STUMP, PLAIN, UNREGULARISED
from tests.tables import coarse_problem, table_of

XGBOOST_NAMES = {
    "squared_error": "reg:squarederror",
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
}
PENALTIES = {
    "plain": {},
    "reg_alpha": {"reg_alpha": 8.0, "reg_lambda": 20.0},
    "min_split_gain": {"min_split_gain": 12.0},
    "min_child_weight": {"min_child_weight": 60.0},
}


def test_hours_and_marks():
    study = pa.table({"hours": [1, 2, 3, 4, 5], "marks": [20, 40, 50, 40, 50]})
    model = dboost.train(study, "marks", **ONE_STUMP | {"n_estimators": 3, "learning_rate": 0.1})
    first, _, third = model.staged_predict(study)
    np.testing.assert_allclose(first, [38] + [40.5] * 4, atol=1e-5)
    np.testing.assert_allclose(third, [34.58] + [41.355] * 4, atol=1e-5)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("objective", XGBOOST_NAMES)
def test_scores_match_xgboost(objective, penalty):
    features, labels, weights = coarse_problem(3000, objective)
    settings = PLAIN | PENALTIES[penalty]
    table = table_of(features, y=labels, w=weights)
    model = dboost.train(table, "y", weight="w", objective=objective, **settings)

    # XGBoost's own starting score differs between versions.
    start = plain_learner.boost(features, labels, weights, objective, {"n_estimators": 0}).squeeze()
    matrix = xgboost.DMatrix(features, labels, weight=weights, base_margin=start)
    shared = ("learning_rate", "max_depth", "min_child_weight", "reg_lambda", "reg_alpha")
    theirs = {name: settings[name] for name in shared} | {
        "objective": XGBOOST_NAMES[objective],
        "gamma": settings["min_split_gain"],
        "tree_method": "hist",
        "nthread": 1,
    }
    if objective == "multiclass":
        theirs["num_class"] = 3
    expected = xgboost.train(theirs, matrix, settings["n_estimators"]).predict(matrix, output_margin=True)
    np.testing.assert_allclose(model.predict_raw(table), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "limits", [{"min_samples_leaf": 70}, {"reg_alpha": 2.0, "min_split_gain": 3.0}], ids=str
)
@pytest.mark.parametrize("objective", XGBOOST_NAMES)
def test_scores_match_the_plain_learner(objective, limits):
    features, labels, weights = coarse_problem(800, objective, seed=1)
    settings = PLAIN | {"n_estimators": 3, "max_depth": 4} | limits
    table = table_of(features, y=labels, w=weights)
    model = dboost.train(table, "y", weight="w", objective=objective, **settings)
    expected = plain_learner.boost(features, labels, weights, objective, settings).squeeze()
    np.testing.assert_allclose(model.predict_raw(table), expected, atol=1e-4, rtol=0)


def test_sums_stay_right_when_one_bin_holds_very_many_rows():
    group = (np.arange(300_000) % 100 == 0) * 1.0
    labels = np.random.default_rng(0).normal(5 * group)
    model = dboost.train(pa.table({"x": group, "y": labels}), "y", n_threads=1, **ONE_STUMP)
    means = [labels[group == value].mean() for value in (0, 1)]
    np.testing.assert_allclose(model.predict(pa.table({"x": [0.0, 1.0]})), means, atol=1e-5)


def fitted(features, labels, **settings):
    table = table_of(features, y=labels)
    return dboost.train(table, "y", objective="squared_error", **settings).predict(table)


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e-12, 0), (1e12, 0), (1e-100, 0), (1e100, 0), (1, 1e9), (-1, -1e9)]
)
def test_targets_of_any_scale_or_offset_train_alike(scale, offset):
    features, labels, _ = coarse_problem(2000, "squared_error")
    moved = fitted(features, labels * scale + offset, **PLAIN)
    np.testing.assert_allclose((moved - offset) / scale, fitted(features, labels, **PLAIN), atol=1e-4, rtol=0)


@pytest.mark.parametrize("outlier", [1e6, 1e12])
def test_one_huge_outlier_does_not_drown_the_other_rows(outlier):
    features, labels, _ = coarse_problem(2000, "squared_error")
    settings = UNREGULARISED | {"learning_rate": 1.0, "n_estimators": 12}
    without = np.std(fitted(features, labels, **settings) - labels)
    features[0, 3], labels[0] = 99, outlier
    errors = (fitted(features, labels, **settings) - labels)[1:]
    assert np.sqrt(np.mean(errors**2)) < 1.05 * without


def test_whole_weights_act_as_repeated_rows():
    features, labels, _ = coarse_problem(1500, "binary")
    repeats = np.random.default_rng(0).integers(0, 4, len(labels))
    repeated = table_of(features.repeat(repeats, axis=0), y=labels.repeat(repeats))
    weighted = dboost.train(table_of(features, y=labels, w=repeats), "y", weight="w", **PLAIN)
    expected = dboost.train(repeated, "y", **PLAIN).predict_raw(repeated)
    np.testing.assert_allclose(weighted.predict_raw(repeated), expected, atol=1e-4)
