"""Checking a process's version before it is sent any of dboost's objects, which only that version can unpickle."""

from typing import Any

from distributed import Client

from dboost.errors import ClusterError, ParameterError
from dboost.runtime.cluster.dask_internals import Peer, run_on
from dboost.runtime.cluster.transport import PeerGoneError
from dboost.version import __version__

_LEAST_WORKER_MIB = 320  # Python, Dask, Arrow and Numba take most of this.


def check_scheduler(client: Client) -> None:
    _require_version("the scheduler", client.run_on_scheduler(_probe("dboost.runtime.cluster.scheduler")))


async def install_on(worker: Peer, memory_limit: int | None) -> None:
    """Check a worker from the scheduler, and give it the plugin. Workers that no job uses never get it."""
    process = f"the worker {worker.address}"
    if memory_limit and (mib := memory_limit >> 20) < _LEAST_WORKER_MIB:
        raise ParameterError(f"Workers need {_LEAST_WORKER_MIB} MiB, but {process} is limited to {mib} MiB.")
    try:
        _require_version(process, await run_on(worker, _probe("dboost.runtime.cluster.worker")))
    except OSError as error:
        raise PeerGoneError(f"The connection to {worker.address} was lost.") from error


def _probe(module: str) -> Any:
    """Make a function that returns a process's version, and loads `module` there if the version is ours.

    The function is nested, so it is pickled by value and also runs where dboost is missing.
    """
    ours = __version__

    async def probe(dask_worker: Any = None) -> str:
        import asyncio
        import importlib

        try:
            if (version := str(importlib.import_module("dboost").__version__)) == ours:
                loaded = await asyncio.to_thread(importlib.import_module, module)
                if hasattr(loaded, "install"):
                    await loaded.install(dask_worker)
        except Exception as error:
            return "none" if getattr(error, "name", None) == "dboost" else f"a broken one ({error})"
        return version

    return probe


def _require_version(process: str, version: str) -> None:
    if version != __version__:
        raise ClusterError(
            f"Every process needs dboost {__version__}, but {process} has {version}. Install it there."
        )
