"""Refitted leaves, class weights, and objectives and metrics of the user's."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import xgboost

import dboost
from tests.settings import ONE_STUMP, PLAIN, UNREGULARISED
from tests.tables import coarse_problem, features_and, table_of


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("poisson", "count:poisson"), ("gamma", "reg:gamma"), ("tweedie", "reg:tweedie")],
)
def test_deviances_match_xgboost(name, theirs):
    features, signal, weights = coarse_problem(3000, "squared_error")
    labels, offsets = np.exp(signal / 3), np.linspace(-0.2, 0.2, 3000)
    table = table_of(features, y=labels, w=weights, o=offsets)
    model = dboost.train(table, "y", weight="w", offset="o", objective=name, tweedie_power=1.5, **PLAIN)
    matrix = xgboost.DMatrix(
        features, labels, weight=weights, base_margin=model.ensemble.base_score + offsets
    )
    settings = {"objective": theirs, "eta": 0.3, "max_depth": 3, "max_delta_step": 0, "nthread": 1}
    expected = xgboost.train(settings, matrix, 8).predict(matrix)
    assert np.mean(np.abs(model.predict(table) / expected - 1)) < 0.02


@pytest.mark.parametrize("cluster", [None, "two_workers"])
@pytest.mark.parametrize("level", [0.03, 0.5, 0.9])
def test_leaves_are_the_weighted_quantiles_of_all_their_rows(level, cluster, request):
    random = np.random.default_rng(0)
    kinds, weights = random.integers(0, 4, 20_000), random.integers(0, 5, 20_000)
    labels = np.sort(random.standard_cauchy(20_000)) + 3 * kinds  # No worker's rows are typical.
    table = pa.table({"x": kinds, "y": labels, "w": weights})
    settings = ONE_STUMP | {"objective": "quantile", "quantile": level, "max_depth": 2}
    client = cluster and request.getfixturevalue(cluster)
    predicted = dboost.train(table, "y", weight="w", client=client, **settings).predict(table)
    leaves = np.unique(predicted)
    assert len(leaves) > 2
    for leaf in leaves:
        rows = predicted == leaf
        expected = np.quantile(labels[rows], level, weights=weights[rows], method="inverted_cdf")
        assert leaf == pytest.approx(expected, abs=1e-12)


def test_quantiles_never_cross_and_cover_their_share(table):
    levels = [0.1, 0.49, 0.5, 0.51, 0.9]
    model = dboost.train(table, **features_and("amount"), quantile=levels, **PLAIN | {"n_estimators": 30})
    assert (np.diff(model.predict_raw(table)) < 0).any()
    assert all((np.diff(stage) >= 0).all() for stage in model.staged_predict(table))
    covered = table["amount"].to_numpy()[:, None] <= model.predict(table)
    # Sorting spreads levels that lie close together, so only the others are checked.
    np.testing.assert_allclose(covered.mean(axis=0)[::2], levels[::2], atol=0.03)


@pytest.mark.parametrize(
    ("objective", "given", "by_class"),
    [
        ("binary", {"scale_pos_weight": 4}, [1, 4]),
        ("binary", {"class_weight": {0: 0.5}, "scale_pos_weight": 3}, [0.5, 3]),
        ("multiclass", {"class_weight": {"0": 2, 2: 5}}, [2, 1, 5]),
        ("multiclass", {"class_weight": "balanced"}, None),
    ],
)
def test_class_weights_act_as_row_weights(objective, given, by_class):
    features, labels, weights = coarse_problem(2000, objective)
    by_class = by_class or weights.sum() / 3 / np.bincount(labels, weights)
    tables = (table_of(features, y=labels, w=weights * x) for x in (1, np.take(by_class, labels)))
    model, expected = (
        dboost.train(table, "y", weight="w", objective=objective, **more, **PLAIN).predict_raw(features)
        for table, more in zip(tables, (given, {}), strict=True)
    )
    np.testing.assert_allclose(model, expected, atol=1e-3)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error", "poisson"])
def test_one_very_heavy_row_leaves_the_others_their_say(objective):
    kinds = np.arange(3000) % 2 * 1.0
    labels, weights = 1 + kinds, np.ones(3000)
    kinds[0], labels[0], weights[0] = 2, 1.5, 1e10
    settings = UNREGULARISED | {"objective": objective, "learning_rate": 1.0}
    model = dboost.train(pa.table({"x": kinds, "y": labels, "w": weights}), "y", weight="w", **settings)
    np.testing.assert_allclose(model.predict(np.arange(3.0)[:, None]), [1, 2, 1.5], atol=0.01)


def test_a_very_heavy_class_leaves_the_other_its_say():
    labels = np.arange(3000) % 3 == 0
    table = pa.table({"x": labels * 1, "y": labels, "w": np.where(labels, 1e10, 1)})
    settings = ONE_STUMP | {"objective": "binary", "features": "x"}
    model, expected = (
        dboost.train(table, "y", **given, **settings).predict_raw(table)
        for given in ({"scale_pos_weight": 1e10}, {"weight": "w"})
    )
    assert np.ptp(expected) > 1
    np.testing.assert_allclose(model, expected, rtol=0.01)


def test_labels_beyond_int64_come_back_as_they_were(tmp_path):
    labels = np.array([1, 2**64 - 2, 2**64 - 1] * 20, np.uint64)
    table = pa.table({"x": np.arange(60) % 3, "y": labels})
    dboost.train(table, "y", objective="multiclass", **PLAIN).save(tmp_path / "model.json")
    np.testing.assert_array_equal(dboost.load(tmp_path / "model.json").predict(table), labels, strict=True)


SCRIPT = """
import sys
import numpy as np
import dboost

class Squares(dboost.Objective):
    name = "squares"

    def differentiate(self, rows, out):
        out.gradients[0] = rows.scores[0] - rows.labels
        out.hessians[0] = 1
        out.losses[:] = out.gradients[0] ** 2

class Misses:
    name, higher_is_better = "misses", False

    def partial(self, rows):
        return int(np.sum(np.abs(rows.scores[0] - rows.labels) > 0.5))

    def finish(self, total):
        return total

import pyarrow as pa
x = np.arange(9000) % 50 - 24.5
table = pa.table({"x": x, "y": x / 10})
given = {"valid": table, "eval_metric": Misses(), "n_estimators": 4, "client": sys.argv[1]}
own, built_in = (dboost.train(table, "y", objective=one, **given) for one in (Squares(), "squared_error"))
own.save("own.json")
predicted = dboost.load("own.json").predict(table)
np.testing.assert_allclose(predicted, built_in.predict(table), atol=1e-5)
misses = np.sum(np.abs(predicted - x / 10) > 0.5)
assert own.history["valid"]["misses"][-1] == misses > 0
assert dboost.evaluate("own.json", table, Misses(), client=sys.argv[1]) == {"misses": misses}
"""


def test_an_objective_and_a_metric_from_a_script_run_on_a_cluster(two_workers, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "script.py", two_workers.scheduler.address], cwd=tmp_path, check=True)
