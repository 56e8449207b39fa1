"""Metrics merged across workers, against scikit-learn's on all rows at once."""

import math
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import softmax
from sklearn import metrics

import dboost
from dboost.learning.merging import merge
from dboost.learning.metrics.base import MetricContext
from dboost.learning.metrics.curves import RocArea
from dboost.learning.rows import Rows
from tests.files import write_parquet
from tests.settings import PLAIN
from tests.tables import table_of

WEIGHTS = [None, "weight"]


def weights_of(table, weight):
    return {"sample_weight": weight and table[weight].to_numpy()}


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """All negatives and then as many positives, so that each of two workers holds one class."""
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1], 50_000)
    features = random.normal(labels[:, None] * 0.4, size=(len(labels), 8))
    table = table_of(features, y=labels, weight=random.lognormal(size=len(labels)))
    return table, write_parquet(
        table, tmp_path_factory.mktemp("halves") / "all.parquet", row_group_size=50_000
    )


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize(("rounds", "many_scores"), [(1, False), (25, True)], ids=["ties", "many scores"])
def test_binary_metrics_when_each_worker_holds_one_class(rounds, many_scores, weight, halves, two_workers):
    table, path = halves
    names = ["auc", "log_loss", "average_precision", "accuracy"]
    settings = PLAIN | {"n_estimators": rounds, "max_depth": 5, "weight": weight, "exclude": "weight"}
    model = dboost.train(path, "y", valid=path, eval_metric=names, client=two_workers, **settings)
    labels, chances, weights = (
        table["y"].to_numpy(),
        model.predict_proba(table)[:, 1],
        weights_of(table, weight),
    )
    assert (len(np.unique(chances)) > 2**16) == many_scores

    expected = {
        "auc": pytest.approx(metrics.roc_auc_score(labels, chances, **weights), abs=1e-4),
        "log_loss": pytest.approx(metrics.log_loss(labels, chances, **weights), abs=1e-6),
        "average_precision": pytest.approx(
            metrics.average_precision_score(labels, chances, **weights), abs=1e-4
        ),
        "accuracy": pytest.approx(metrics.accuracy_score(labels, chances > 0.5, **weights), abs=1e-6),
    }
    on_cluster = dboost.evaluate(model, path, names, client=two_workers)
    assert on_cluster == expected
    assert on_cluster == dboost.evaluate(model, table, names, n_threads=1)
    assert {name: model.history["valid"][name][-1] for name in names} == expected
    assert model.history["train"]["log_loss"][-1] == expected["log_loss"]


@pytest.mark.parametrize("weight", WEIGHTS)
def test_regression_metrics(weight, models, table, two_workers, tmp_path):
    path = write_parquet(table.sort_by("amount"), tmp_path / "sorted.parquet", row_group_size=1000)
    pair = table["amount"].to_numpy(), models["amount"].predict(table)
    oracles = {
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    expected = {name: oracle(*pair, **weights_of(table, weight)) for name, oracle in oracles.items()}
    scores = dboost.evaluate(models["amount"], path, list(oracles), weight=weight, client=two_workers)
    assert scores == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("weight", WEIGHTS)
def test_multiclass_metrics(weight, models, table, two_workers, tmp_path):
    path = write_parquet(table.sort_by("grade"), tmp_path / "sorted.parquet", row_group_size=1000)
    model, labels, weights = models["grade"], table["grade"].to_numpy(), weights_of(table, weight)
    chances = model.predict_proba(table)
    assert dboost.evaluate(
        model, path, ["log_loss", "accuracy", "auc"], weight=weight, client=two_workers
    ) == {
        "log_loss": pytest.approx(metrics.log_loss(labels, chances, **weights), abs=1e-6),
        "accuracy": pytest.approx(metrics.accuracy_score(labels, model.predict(table), **weights), abs=1e-9),
        "auc": pytest.approx(metrics.roc_auc_score(labels, chances, multi_class="ovr", **weights), abs=1e-4),
    }


def test_r2_survives_a_large_offset(table):
    moved = pa.table({"level": table["level"], "y": table["amount"].to_numpy() + 1e10})
    model = dboost.train(moved, "y", **PLAIN)
    expected = metrics.r2_score(moved["y"].to_numpy(), model.predict(moved))
    assert dboost.evaluate(model, moved, "r2")["r2"] == pytest.approx(expected, abs=1e-6)


def test_the_auc_of_one_class_is_nan(models, table):
    assert math.isnan(dboost.evaluate(models["flag"], table.filter(table["flag"]), "auc")["auc"])


def test_an_unknown_metric_gets_the_nearest_name(models, table):
    with pytest.raises(dboost.ParameterError, match="Did you mean 'log_loss'"):
        dboost.evaluate(models["flag"], table, "logloss")


def test_the_curves_of_many_classes_are_small_and_do_not_depend_on_the_cutting():
    random, classes, count = np.random.default_rng(0), 300, 8000
    labels, scores = np.arange(count) % classes, random.normal(size=(classes, count))
    scores[labels, np.arange(count)] += 1
    rows = Rows(labels[None].astype(float), scores, np.ones(count))
    metric = RocArea("auc", MetricContext(SimpleNamespace(link="softmax"), 0.0, 1.0, None))
    whole = metric.partial(rows)
    merged = merge(*(metric.partial(rows.take(part)) for part in np.split(np.arange(count), [1000])))
    assert metric.finish(merged) == metric.finish(whole)
    assert sum(x.keys.nbytes + x.weights.nbytes for x in merged.values()) < 25 * 2**20
    expected = metrics.roc_auc_score(labels, softmax(scores, axis=0).T, multi_class="ovr")
    assert metric.finish(whole) == pytest.approx(expected, abs=1e-4)
