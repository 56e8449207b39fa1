"""Finding, starting and checking the cluster that a job runs on."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dask.system import cpu_count
from distributed import Client, LocalCluster, get_client

from dboost.errors import ClusterError, ParameterError
from dboost.version import __version__

_LEAST_WORKER_MIB = 320  # Python, Dask, Arrow and Numba take most of this.


@contextmanager
def connect(client: Any) -> Iterator[Client | None]:
    """The client given, a new one for an address, or else Dask's current one if there is any."""
    if client is None:
        yield _current_client()
    elif isinstance(client, Client):
        if client.status != "running" or client.asynchronous:
            raise ClusterError("The client must be connected, and not asynchronous.")
        yield client
    elif isinstance(client, str) or hasattr(client, "scheduler_address"):
        with _new_client(address=client) as connected:
            yield connected
    else:
        raise ParameterError(f"client must be a distributed.Client or a scheduler's address, not {client!r}.")


def _current_client() -> Client | None:
    try:
        return get_client()
    except ValueError:
        return None


def _new_client(**where: Any) -> Client:
    try:
        return Client(set_as_default=False, **where)
    except (OSError, ValueError) as error:
        raise ClusterError(f"Cannot reach the scheduler: {error}") from None


def client_from_file(scheduler_file: str) -> Client:
    if not os.path.exists(scheduler_file):  # Dask would wait for it for ever.
        raise ClusterError(f"The scheduler file {scheduler_file} does not exist.")
    return _new_client(scheduler_file=scheduler_file)


@contextmanager
def local_cluster(workers: int, threads: int | None, memory_limit: int | None) -> Iterator[Client]:
    """Worker processes on this machine. Everything listens on loopback only."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(1, cpu_count() // workers),
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Dask serves HTTP even with no dashboard.
            worker_dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def check_processes(client: Client) -> None:
    """Run before anything of dboost's is sent, which only the same version can unpickle, given the memory."""

    def describe(dask_worker: Any = None) -> tuple[str, int | None]:
        limit = getattr(getattr(dask_worker, "memory_manager", None), "memory_limit", None)
        try:
            return str(__import__("dboost").__version__), limit
        except ImportError:
            return "none", limit

    found = {"the scheduler": client.run_on_scheduler(describe), **client.run(describe, on_error="ignore")}
    if wrong := [
        f"{process} has {version}" for process, (version, _) in found.items() if version != __version__
    ]:
        listed = ", ".join(wrong[:3]) + ", ..." * (len(wrong) > 3)
        raise ClusterError(f"Every process needs dboost {__version__}, but {listed}. Install it there.")
    for process, (_, limit) in found.items():
        if limit and limit < _LEAST_WORKER_MIB * 2**20:
            raise ParameterError(
                f"Workers need {_LEAST_WORKER_MIB} MiB, but {process} is limited to {limit >> 20} MiB."
            )
