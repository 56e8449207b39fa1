"""A job on CSV files or a Dask frame treats absent, frozen and unfit workers as a job on Parquet does."""

import os
import signal
import sys
from contextlib import contextmanager
from unittest.mock import patch

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import dboost
from faults import cluster as forking
from faults.cluster import wait_until
from faults.remains import remains
from faults.watching import watching
from tests.disturbing import fit, text_of
from tests.tables import FEATURES

COLUMNS = [*FEATURES, "flag"]


@pytest.fixture(params=["csv", "dask"])
def data(request, table, tmp_path):
    if request.param == "dask":
        return dd.from_pandas(table.select(COLUMNS).to_pandas(), npartitions=4)
    for index in range(4):
        csv.write_csv(table.select(COLUMNS).slice(1500 * index, 1500), tmp_path / f"{index}.csv")
    return tmp_path / "*.csv"


@pytest.fixture
def calls(models, tmp_path):
    """Each entry point, as a function of the data and the runtime keywords whose results can be compared."""

    def predict(data, **keywords):
        dboost.predict(models["flag"], data, tmp_path / "scores", **keywords)
        return pq.read_table(tmp_path / "scores").to_pydict()

    return {
        "train": lambda data, **keywords: text_of(fit(data, **keywords)),
        "predict": predict,
        "evaluate": lambda data, **keywords: dboost.evaluate(models["flag"], data, **keywords),
    }


@contextmanager
def once_in(phase, action):
    """Run `action` when workers are first called while spooling, or, for "reading", after it."""
    pending = [action]

    def on_call(watch):
        if pending and (watch.phase == "spooling") == (phase == "spooling"):
            pending.pop()()

    with watching(on_call):
        yield
    assert not pending


def test_the_wait_for_a_first_worker_is_bounded(cluster, data, calls):
    cluster.resize(0)
    for call in calls.values():
        with pytest.raises(dboost.ClusterError, match=r"no usable worker for 0\.1 s"):
            call(data, client=cluster.client, worker_wait=0.1)


@pytest.mark.parametrize("phase", ["spooling", "reading"])
def test_the_wait_after_the_last_worker_is_bounded(phase, cluster, table):
    frame, names = dd.from_pandas(table.to_pandas(), npartitions=4), list(cluster.workers)
    with (
        once_in(phase, lambda: [cluster.signal(name, signal.SIGKILL) for name in names]),
        pytest.raises(dboost.ClusterError, match=r"no usable worker for 0\.1 s"),
    ):
        fit(frame, client=cluster.client, worker_wait=0.1)


@pytest.mark.parametrize(
    ("data", "phase", "entry"),
    [("csv", "spooling", "train"), ("dask", "reading", "predict"), ("csv", "reading", "evaluate")],
    indirect=["data"],
)
def test_a_frozen_worker_is_left_behind_until_it_thaws(data, phase, entry, cluster, calls, tmp_path, caplog):
    name, address = min(cluster.workers.items())
    try:
        with once_in(phase, lambda: cluster.signal(name, signal.SIGSTOP)):
            found = calls[entry](data, client=cluster.client, worker_timeout=1, cache_dir=tmp_path / "cache")
    finally:
        cluster.signal(name, signal.SIGCONT)
    assert found == calls[entry](data)
    assert f"{address} has been silent" in caplog.text
    wait_until(
        lambda: len(cluster.scheduler.running) == 2 and not remains(cluster.client, tmp_path / "cache")
    )


def test_a_task_that_fails_raises_its_own_error(cluster, table):
    frame = dd.from_map(lambda index: 1 / 0, range(3), meta=table.to_pandas()[:0])
    with pytest.raises(ZeroDivisionError):
        fit(frame, client=cluster.client)


def work_without_dboost(*arguments, work=forking._work):
    for name in [name for name in sys.modules if name.partition(".")[0] == "dboost"]:
        del sys.modules[name]
    sys.modules["dboost"] = None
    work(*arguments)


def test_a_worker_without_dboost_joins_during_and_after_spooling(cluster, table, tmp_path, caplog):
    frame, gate, joined = table.select(COLUMNS).to_pandas(), tmp_path / "gate", []

    def partition(index):
        import time

        while not gate.exists():
            time.sleep(0.01)
        return frame[500 * index : 500 * (index + 1)]

    def join():
        with patch.object(forking, "_work", work_without_dboost):
            joined.append(cluster.add())
        wait_until(lambda: joined[-1] in cluster.workers)
        gate.touch()

    lazy = dd.from_map(partition, range(12), meta=frame[:0])
    try:
        with once_in("spooling", lambda: cluster.scheduler.loop.run_in_executor(None, join)):
            model = fit(lazy, client=cluster.client)
        join()
        assert cluster.client.submit(os.getpid, workers=[joined[-1]]).result(timeout=60) == joined[-1]
    finally:
        for name in joined:
            cluster.kill(name)
    np.testing.assert_array_equal(model.predict_raw(table), fit(frame).predict_raw(table))
    assert "The job goes on without a worker" in caplog.text
