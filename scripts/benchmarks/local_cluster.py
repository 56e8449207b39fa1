"""Starts every cluster of the scripts. Its workers share this machine's cores and listen on loopback only."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, SpecCluster, SubprocessCluster

HOST = "127.0.0.1"
WORKERS = 2
THREADS_PER_WORKER = max(1, CPU_COUNT // WORKERS)
THREADS = WORKERS * THREADS_PER_WORKER
MEMORY_LIMIT = "512MiB"
START_SECONDS = 60
# SubprocessCluster sends the scheduler's log to a pipe that nobody reads, and a full pipe would stall it.
QUIET = "import logging; logging.disable(logging.WARNING)"


def start_cluster(kind: Callable[..., SpecCluster] = LocalCluster, **options: Any) -> SpecCluster:
    settings = {"n_workers": WORKERS, "threads_per_worker": THREADS_PER_WORKER, "host": HOST} | options
    # Without a dashboard the scheduler still serves HTTP, on a fixed port unless told otherwise.
    scheduler = {"dashboard_address": f"{HOST}:0"} | settings.pop("scheduler_kwargs", {})
    return kind(dashboard_address=None, scheduler_kwargs=scheduler, **settings)


@contextmanager
def local_client(**options: Any) -> Iterator[Client]:
    """Yield a client of `start_cluster(**options)`, once all its workers have joined."""
    with start_cluster(**options) as cluster, Client(cluster) as client:
        client.wait_for_workers(len(cluster.workers), timeout=START_SECONDS)
        yield client


def limited_client(scratch: Path, memory_limit: str = MEMORY_LIMIT) -> AbstractContextManager[Client]:
    """Return a `local_client` for measuring memory: the scheduler has its own process, as on real hosts."""
    return local_client(
        kind=SubprocessCluster,
        scheduler_kwargs={"scheduler_file": str(scratch / "scheduler.json"), "preload": QUIET},
        worker_kwargs={"memory_limit": memory_limit, "local_directory": str(scratch)},
    )
