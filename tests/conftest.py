"""Clusters and small models that the whole run shares, because each costs seconds to make."""

import gc
import math
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

import dboost
from dboost.training.worker import held_batches
from faults.cluster import forked_cluster
from tests.settings import PLAIN
from tests.tables import features_and, mixed_table


@contextmanager
def cluster_client(workers, threads):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit="2GiB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _no_source_is_slow(monkeypatch):
    """Otherwise the number of passes over a source, which some tests count, would depend on the clock."""
    monkeypatch.setattr(held_batches, "SLOW_SECONDS_A_BYTE", math.inf)


@pytest.fixture(scope="session")
def one_worker():
    with cluster_client(workers=1, threads=2) as client:
        yield client


@pytest.fixture(scope="session")
def two_workers():
    with cluster_client(workers=2, threads=2) as client:
        yield client


@pytest.fixture(scope="session")
def three_unlike_workers():
    """One thread each. The third compiles its kernels for a CPU with no modern instructions."""

    def cpu_name():
        import numba

        return numba.config.CPU_NAME

    with cluster_client(workers=2, threads=1) as client:
        client.cluster.new_spec = {
            **client.cluster.new_spec,
            "options": {**client.cluster.new_spec["options"], "env": {"NUMBA_CPU_NAME": "generic"}},
        }
        client.cluster.scale(3)
        client.wait_for_workers(3, timeout=120)
        assert "generic" in client.run(cpu_name).values()
        yield client


@pytest.fixture(scope="session")
def _forked_cluster():
    with forked_cluster(0) as cluster:
        yield cluster


@pytest.fixture
def cluster(_forked_cluster):
    """Two workers that a test may kill, and add to."""
    gc.collect()  # Its scheduler is in this process, where earlier tests' garbage may still hold threads.
    _forked_cluster.resize(2)
    return _forked_cluster


@pytest.fixture(scope="session")
def table():
    return mixed_table(6000)


@pytest.fixture(scope="session")
def models(table):
    """A model of `table` for each of its targets."""
    return {
        target: dboost.train(table, **features_and(target), valid=0.2, **PLAIN)
        for target in ("amount", "flag", "grade")
    }
