"""Best-first growth, pruning, constraints, rebinning, forests, sampling and continuing."""

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.training.worker.backends.host import HostBackend
from tests import plain_learner
from tests.settings import ONE_STUMP, PLAIN, SAMPLED, UNREGULARISED
from tests.tables import FEATURES, coarse_problem, features_and, mixed_table, table_of

AMOUNT = features_and("amount")


@pytest.mark.parametrize("running", [{}, {"memory_limit": "1MiB"}], ids=str)
@pytest.mark.parametrize("leaves", [2, 7, 24])
def test_best_first_matches_the_plain_learner(leaves, running):
    features, labels, weights = coarse_problem(800, "squared_error")
    settings = PLAIN | {"n_estimators": 2, "max_depth": None, "max_leaves": leaves, "min_samples_leaf": 8}
    model = dboost.train(table_of(features, y=labels, w=weights), "y", weight="w", **settings, **running)
    expected = plain_learner.boost(features, labels, weights, "squared_error", settings).squeeze()
    np.testing.assert_allclose(model.predict(features), expected, atol=1e-4)


def test_best_first_takes_about_as_many_passes_as_the_tree_is_deep(table, monkeypatch):
    passes, descend = [], HostBackend.build_histograms
    monkeypatch.setattr(HostBackend, "build_histograms", lambda *given: passes.append(1) or descend(*given))
    settings = PLAIN | {"n_estimators": 1, "max_depth": None, "max_leaves": 100}
    (tree,) = dboost.train(table, **AMOUNT, **settings).ensemble.trees
    assert len(tree.splits) == 99
    assert tree.depth <= len(passes) <= tree.depth + 4


def test_best_first_on_a_wide_table_ignores_the_memory_limit():
    features = np.random.default_rng(0).normal(size=(2000, 300))
    table = table_of(features, y=np.digitize(features[:, :6].sum(axis=1), [-1, 1]))
    settings = SAMPLED | {"objective": "multiclass", "n_estimators": 1, "max_depth": None, "max_leaves": 30}
    roomy, tight = (dboost.train(table, "y", memory_limit=x, **settings) for x in ("4GiB", "1MiB"))
    np.testing.assert_array_equal(roomy.predict_raw(table), tight.predict_raw(table))


def test_pruning_keeps_a_weak_split_only_above_a_strong_one():
    features = np.indices((2, 2, 2, 50)).reshape(4, -1)[:3].T * 1.0
    strong = (features[:, 0] != features[:, 1]) + 0.02 * features[:, 0]
    table = table_of(features, y=strong + 0.01 * features[:, 2])
    settings = ONE_STUMP | {"max_depth": 3, "min_split_gain": 1.0}
    assert np.ptp(dboost.train(table, "y", prune=False, **settings).predict(table)) == 0
    pruned = dboost.train(table, "y", prune=True, **settings)
    np.testing.assert_allclose(pruned.predict(table), strong + 0.005, atol=1e-6)
    assert pruned.history["train"]["rmse"] == [pytest.approx(0.005, abs=1e-6)]


@pytest.mark.parametrize(
    "growth",
    [{}, {"max_leaves": 20, "prune": True, "min_split_gain": 0.5}, {"boosting": "forest"}],
    ids=["by depth", "pruned best-first", "forest"],
)
@pytest.mark.parametrize("objective", ["squared_error", "quantile", "huber", "gamma", "binary"])
def test_monotone_constraints_hold_on_every_row(objective, growth):
    random = np.random.default_rng(0)
    features = random.uniform(-2, 2, (3000, 3))
    waves = np.sin(4 * features) + features
    signal = waves[:, 0] - waves[:, 1] + features.prod(axis=1) / 2 + random.normal(size=3000)
    labels = {"binary": signal > 0, "gamma": np.exp(signal / 4)}.get(objective, signal)
    features[random.random(features.shape) < 0.15] = np.nan
    settings = SAMPLED | growth | {"objective": objective, "quantile": [0.2, 0.7], "n_estimators": 8}
    directions = {"x000": 1, "x001": -1}
    model = dboost.train(table_of(features, y=labels), "y", monotone_constraints=directions, **settings)
    for column, sign in enumerate(directions.values()):
        sweep = np.repeat(features[None, :300], 80, axis=0)
        sweep[..., column] = np.linspace(-2.1, 2.1, 80)[:, None]
        steps = sign * np.diff(model.predict_raw(sweep.reshape(-1, 3)).reshape(80, -1), axis=0)
        assert steps.min() >= 0 < steps.max()


def branches(model, nodes, node=0):
    if not (left := nodes["left"][node]):
        return [frozenset()]
    columns = set(model.ensemble.encodings[nodes["feature"][node]].columns)
    return [below | columns for child in (left, left + 1) for below in branches(model, nodes, child)]


def test_a_branch_stays_within_one_set_of_columns(table):
    sets = [["level", "gappy"], ["gappy", "steps"]]
    model = dboost.train(table, **AMOUNT, interaction_constraints=sets, **PLAIN | {"n_estimators": 20})
    found = {branch for tree in model.ensemble.trees for branch in branches(model, tree.nodes)}
    assert all(any(branch <= set(x) for x in [*sets, ["noise", "moment", "colour"]]) for branch in found)
    assert {*map(frozenset, sets), frozenset(["moment", "colour"])} <= found


def test_rebinning_moves_the_bins_to_where_the_model_is_unsure():
    values = np.random.default_rng(0).random(5000)
    table = pa.table({"x": values, "y": values > 0.4321})
    settings = PLAIN | {"max_bins": 5, "n_estimators": 30, "valid": table}
    fixed, moving = (dboost.train(table, "y", rebin_every=every, **settings) for every in (None, 5))
    loss = dboost.evaluate(moving, table)["log_loss"]
    assert loss < fixed.history["train"]["log_loss"][-1] / 3
    assert loss == moving.history["valid"]["log_loss"][-1] == moving.history["train"]["log_loss"][-1]


@pytest.mark.parametrize(
    "objective", ["squared_error", "poisson", "gamma", "tweedie", "binary", "exponential", "multiclass"]
)
def test_a_forest_predicts_the_mean_of_each_leaf(objective):
    kinds, means = np.repeat([0, 1, 2], [8000, 1000, 1000]), np.array([0.02, 0.3, 0.95])
    labels = np.arange(10_000) % 100 < 100 * means[kinds]
    classifies = objective in ("binary", "exponential", "multiclass")
    table = pa.table({"x": kinds, "y": labels if classifies else means[kinds]})
    settings = UNREGULARISED | {"boosting": "forest", "sampling": "uniform", "n_estimators": 2}
    model = dboost.train(table, "y", objective=objective, **settings)
    predicted = model.predict_proba(table)[:, 1] if classifies else model.predict(table)
    np.testing.assert_allclose(predicted, means[kinds], rtol=1e-3)


def test_a_forest_gains_from_averaging_different_trees(table):
    fresh, settings = mixed_table(2000, seed=1), PLAIN | {"max_depth": 12, "n_estimators": 12}
    model = dboost.train(table, **AMOUNT, boosting="forest", sampling="bootstrap", valid=fresh, **settings)
    errors = [np.sqrt(np.mean((x - fresh["amount"].to_numpy()) ** 2)) for x in model.staged_predict(fresh)]
    np.testing.assert_allclose(model.history["valid"]["rmse"], errors)
    assert errors[-1] < 0.9 * errors[0]
    assert all(0.6 < tree.nodes["count"][0] / len(table) < 0.67 for tree in model.ensemble.trees)


def test_gradient_sampling_draws_its_share_and_beats_even_sampling(table):
    settings = PLAIN | features_and("flag") | {"subsample": 0.1, "n_estimators": 30}
    even, drawn = (dboost.train(table, sampling=way, **settings) for way in ("uniform", "gradient"))
    assert np.mean([tree.nodes["count"][0] for tree in drawn.ensemble.trees]) == pytest.approx(600, rel=0.1)
    assert drawn.history["train"]["log_loss"][-1] < even.history["train"]["log_loss"][-1]


@pytest.mark.parametrize(
    "given",
    [
        {"target": "amount", "objective": "huber", "offset": "weight"},
        {"target": "amount", "quantile": [0.2, 0.8], "rebin_every": 3},
        {"target": "flag", "valid": 0.2, "sampling": "gradient"},
        {"target": "grade", "max_leaves": 9, "class_weight": "balanced"},
    ],
    ids=str,
)
def test_continuing_from_a_file_equals_one_long_run(given, table, tmp_path):
    settings = SAMPLED | given | {"features": FEATURES}
    dboost.train(table, **settings).save(tmp_path / "first.json")
    continued = dboost.train(table, init_model=tmp_path / "first.json", **settings)
    whole = dboost.train(table, **settings | {"n_estimators": 6})
    np.testing.assert_array_equal(continued.predict_raw(table), whole.predict_raw(table))
    assert continued.history == whole.history


def test_continuing_on_other_data_starts_from_the_models_scores(table, models):
    other, first = mixed_table(3000, seed=1), models["amount"]
    continued = dboost.train(other, **AMOUNT, init_model=first, **PLAIN)
    residuals = other.append_column("left", pa.array(other["amount"].to_numpy() - first.predict(other)))
    added = dboost.train(residuals, **features_and("left"), **PLAIN)
    np.testing.assert_array_equal(list(continued.staged_predict(table))[7], first.predict(table))
    np.testing.assert_allclose(
        continued.history["train"]["rmse"][8:], added.history["train"]["rmse"], rtol=0.01
    )
    assert continued.history["train"]["rmse"][-1] == pytest.approx(dboost.evaluate(continued, other)["rmse"])
