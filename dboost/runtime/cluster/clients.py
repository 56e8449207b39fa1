"""Finding, starting and checking the cluster that a job runs on."""

import json
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, LocalCluster, get_client

from dboost.errors import ClusterError, ParameterError
from dboost.runtime.cores import core_count

# A terminal sends Ctrl-C or Ctrl-Break to the workers too. The caller stops them, once it has saved its work.
_IGNORE_CTRL_C = """
import signal
for number in (signal.SIGINT, getattr(signal, "SIGBREAK", signal.SIGINT)):
    signal.signal(number, signal.SIG_IGN)
"""

_CONNECTING_SECONDS = 30


def _is_running(client: Client) -> bool:
    """Wait for a client that is connecting, as that of `get_client` is while another task is still making it."""
    deadline = time.monotonic() + _CONNECTING_SECONDS
    while client.status in ("newly-created", "connecting") and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(client.status == "running")


@contextmanager
def connect(client: Any) -> Iterator[Client | None]:
    """Yield the given client, a new one for an address, or else Dask's current one if there is any."""
    client = _current_client() if client is None else client
    # Dask's clients and clusters count as asynchronous on the thread of their event loop, which a job would block.
    if getattr(client, "asynchronous", False):
        raise ClusterError(
            "dboost blocks its thread, so it cannot run on the event loop of an asynchronous client or cluster. "
            "Call it on another thread, as in: await asyncio.to_thread(dboost.train, data, target, client=client)"
        )
    if client is None:
        yield None
    elif isinstance(client, Client):
        if not _is_running(client):
            raise ClusterError(f"The client must be connected, but its status is {client.status!r}.")
        yield client
    elif isinstance(client, str) or hasattr(client, "scheduler_address"):
        _check_protocol(str(client))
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
        hint = ". Does it trust this client's certificate?" * _has_certificate()
        raise ClusterError(f"Cannot reach the scheduler: {error}{hint}") from None


def _has_certificate() -> bool:
    return bool(dask.config.get("distributed.comm.tls.client.cert"))


def _check_protocol(address: str) -> None:
    """Refuse a protocol that does not fit the TLS settings. Dask would only fail after its time-outs."""
    if address.startswith("tls://") and not _has_certificate():
        raise ClusterError(
            "A tls:// scheduler needs a certificate. Set distributed.comm.tls in Dask's configuration."
        )
    if address.startswith("tcp://") and dask.config.get("distributed.comm.require-encryption"):
        raise ClusterError(
            "Dask's configuration requires encryption, so the scheduler's address must be tls://."
        )


def client_from_file(scheduler_file: str) -> Client:
    if not os.path.exists(scheduler_file):  # Dask would wait for it for ever.
        raise ClusterError(f"The scheduler file {scheduler_file} does not exist.")
    with suppress(ValueError, LookupError):  # Dask tries again if the file is half written.
        _check_protocol(json.loads(Path(scheduler_file).read_bytes())["address"])
    return _new_client(scheduler_file=scheduler_file)


@contextmanager
def local_cluster(workers: int, threads: int | None, memory_limit: int | None) -> Iterator[Client]:
    """Start worker processes on this machine. Everything listens on loopback only."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(1, core_count() // workers),
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Dask serves HTTP even with no dashboard.
            worker_dashboard_address="127.0.0.1:0",
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
