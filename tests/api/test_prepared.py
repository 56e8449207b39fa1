"""`prepare` and `cv`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.training.protocol.partition import Partition
from tests.settings import PLAIN, SAMPLED
from tests.tables import features_and

ROWS = 5000
RANDOM = np.random.default_rng(0)
CLASSES, GROUPS, DAYS = RANDOM.random(ROWS) < 0.02, *RANDOM.integers(0, 300, (2, ROWS))


def folds_of(**given):
    """The rows that each of four folds scores, and how many it learns from. A row's weight names it."""

    class Witness:
        name, higher_is_better = "witness", False

        def partial(self, rows):
            return rows.weights.astype(int).tolist()

        def finish(self, total):
            held.append(np.sort(total) - 1)
            return 0.0

    held, table = [], pa.table({"day": DAYS, "g": GROUPS, "y": CLASSES, "w": np.arange(ROWS) + 1})
    found = dboost.cv(
        table, "y", weight="w", folds=4, eval_metric=Witness(), **given, **PLAIN | {"n_estimators": 1}
    )
    return held, [model.ensemble.trees[0].nodes["count"][0] for model in found.models]


@pytest.mark.parametrize(
    ("given", "slack"), [({"strategy": "plain"}, 0), ({"strategy": "stratified"}, 2), ({"group": "g"}, 40)]
)
def test_folds_are_an_even_partition(given, slack):
    held, learnt = folds_of(**given)
    np.testing.assert_array_equal(np.sort(np.concatenate(held)), np.arange(ROWS))
    assert learnt == [ROWS - len(rows) for rows in held]
    assert all(abs(len(rows) - ROWS / 4) <= slack for rows in held)
    if "group" in given:
        assert sum(len(set(GROUPS[rows])) for rows in held) == len(set(GROUPS))
    elif given["strategy"] == "stratified":
        assert np.ptp([CLASSES[rows].sum() for rows in held]) <= 1


@pytest.mark.parametrize(
    ("given", "times"), [({"time": "day"}, DAYS), ({"strategy": "time"}, np.arange(ROWS))]
)
def test_time_ordered_folds_learn_from_all_the_past_and_nothing_else(given, times):
    held, learnt = folds_of(**given)
    assert learnt == [np.sum(times < times[rows].min()) for rows in held]
    np.testing.assert_array_equal(np.cumsum([learnt[0], *map(len, held)]), [*learnt, ROWS])
    assert all(abs(len(rows) - ROWS / 5) < 40 for rows in held)


def test_five_folds_read_no_more_than_one_fit(table, monkeypatch):
    rows, read = [], Partition.read
    monkeypatch.setattr(Partition, "read", lambda share, *x: rows.append(len(share.rows)) or read(share, *x))
    dboost.train(table, **features_and("flag"), **PLAIN)
    once = sum(rows)
    assert len(dboost.cv(table, **features_and("flag"), folds=5, **PLAIN).scores["auc"]) == 5
    assert 0 < sum(rows) - once <= once


def test_folds_stop_early_each_by_itself_and_alike_on_a_cluster(table, two_workers):
    settings = SAMPLED | features_and("flag") | {"learning_rate": 1, "n_estimators": 50, "folds": 3}
    here, there = (
        dboost.cv(table, early_stopping_rounds=2, client=x, **settings) for x in (None, two_workers)
    )
    assert here.scores == there.scores
    assert here.scores["log_loss"] == [min(model.history["valid"]["log_loss"]) for model in here.models]
    assert max(here.best_iterations) < 48


@pytest.mark.parametrize("cluster", [None, "two_workers"])
def test_fits_on_many_threads_leave_the_pages_as_they_were(cluster, table, request):
    columns = {"target": "steps", "features": ["level", "gappy", "colour", "amount"], "group": "moment"}
    fits = [
        {"rebin_every": 1},
        {"valid": table[:500]},
        {"objective": "multiclass"},
        {"objective": "lambdarank", "valid": 0.2},
        {"quantile": [0.1, 0.9]},
        {"boosting": "forest"},
    ]
    client = cluster and request.getfixturevalue(cluster)
    with dboost.prepare(table, client=client, **columns) as data, ThreadPoolExecutor(3) as threads:
        histories = list(threads.map(lambda fit: dboost.train(data, **fit, **SAMPLED).history, fits))
    assert histories == [dboost.train(table, **columns, **fit, **SAMPLED).history for fit in fits]


def test_prepared_data_outlasts_a_failed_fit_but_not_closing(table, models):
    with dboost.prepare(table, **features_and("flag"), max_bins=256) as data:
        with pytest.raises(ZeroDivisionError):
            dboost.train(data, valid=table, callbacks=lambda state: 1 / 0)
        with pytest.raises(dboost.ParameterError, match="max_bins was settled"):
            dboost.train(data, max_bins=16)
        assert dboost.train(data, valid=0.2, **PLAIN).history == models["flag"].history
    with pytest.raises(dboost.ParameterError, match="closed"):
        dboost.cv(data)


def test_a_callback_cannot_start_a_fit_on_the_pages_in_use(table):
    with (
        dboost.prepare(table, **features_and("flag")) as data,
        pytest.raises(dboost.ParameterError, match="in use"),
    ):
        dboost.train(data, callbacks=lambda state: dboost.train(data, **PLAIN), **PLAIN)
