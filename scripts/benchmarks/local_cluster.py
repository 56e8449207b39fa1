"""A LocalCluster of two workers that share this machine's cores and listen on loopback only."""

from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster

HOST = "127.0.0.1"
WORKERS = 2
THREADS_PER_WORKER = max(1, CPU_COUNT // WORKERS)
THREADS = WORKERS * THREADS_PER_WORKER


@contextmanager
def local_client() -> Iterator[Client]:
    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=THREADS_PER_WORKER,
        host=HOST,
        dashboard_address=None,
        # Without a dashboard the scheduler still serves HTTP, on a fixed port unless told otherwise.
        scheduler_kwargs={"dashboard_address": f"{HOST}:0"},
    )
    with cluster, Client(cluster) as client:
        yield client
