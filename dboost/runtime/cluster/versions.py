"""Checking that a process can work for dboost, before it is sent objects that only our version can unpickle."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distributed import Client

from dboost.errors import ClusterError, ParameterError
from dboost.runtime.cluster import channel, transport
from dboost.runtime.cluster.dask_internals import Peer, blocked_handler, run_on
from dboost.runtime.cluster.transport import PeerGoneError
from dboost.version import __version__

_LEAST_WORKER_MIB = 320  # Python, Dask, Arrow and Numba take most of this.
_HANDLERS = {
    "scheduler": ("run_function", "register_scheduler_plugin", transport.OPERATION),
    "worker": ("run", transport.OPERATION, channel.OPERATION),
}


def check_scheduler(client: Client) -> None:
    with _explaining_blocks("scheduler", process := "the scheduler"):
        version, blocked = client.run_on_scheduler(_probe("dboost.runtime.cluster.scheduler"))
    _require_version(process, version)
    _require_handlers("scheduler", process, blocked)


async def install_on(worker: Peer, memory_limit: int | None) -> None:
    """Check a worker from the scheduler, and give it the plugin. Workers that no job uses never get it."""
    process = f"the worker {worker.address}"
    if memory_limit and (mib := memory_limit >> 20) < _LEAST_WORKER_MIB:
        raise ParameterError(f"Workers need {_LEAST_WORKER_MIB} MiB, but {process} is limited to {mib} MiB.")
    try:
        with _explaining_blocks("worker", process):
            version, blocked = await run_on(worker, _probe("dboost.runtime.cluster.worker"))
    except OSError as error:
        raise PeerGoneError(f"The connection to {worker.address} was lost.") from error
    _require_version(process, version)
    _require_handlers("worker", process, blocked)


def _probe(module: str) -> Any:
    """Make a function that returns a process's version and blocked handlers. With our version it loads `module`.

    The function is nested, so it is pickled by value and also runs where dboost is missing.
    """
    ours = __version__

    async def probe(dask_worker: Any = None, dask_scheduler: Any = None) -> tuple[str, Sequence[str]]:
        import asyncio
        import importlib

        try:
            if (version := str(importlib.import_module("dboost").__version__)) == ours:
                loaded = await asyncio.to_thread(importlib.import_module, module)
                if hasattr(loaded, "install"):
                    await loaded.install(dask_worker)
        except Exception as error:
            version = "none" if getattr(error, "name", None) == "dboost" else f"a broken one ({error})"
        return version, list((dask_worker or dask_scheduler).blocked_handlers)

    return probe


@contextmanager
def _explaining_blocks(role: str, process: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _require_handlers(role, process, [blocked_handler(error)])
        raise


def _require_handlers(role: str, process: str, blocked: Collection[str | None]) -> None:
    if lacking := [name for name in _HANDLERS[role] if name in blocked]:
        raise ClusterError(
            f"dboost needs the handlers {', '.join(_HANDLERS[role])}, but {process} blocks {', '.join(lacking)}. "
            f"Ask the cluster's owner to change distributed.{role}.blocked-handlers."
        ) from None


def _require_version(process: str, version: str) -> None:
    if version != __version__:
        raise ClusterError(
            f"Every process needs dboost {__version__}, but {process} has {version}. Install it there."
        )
