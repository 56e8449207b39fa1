"""Checking each process before anything of dboost's is sent to it, which only the same version can unpickle.

The functions that do so are nested, so that they travel by value.
"""

from typing import Any

from distributed import Client

from dboost.errors import ClusterError, ParameterError
from dboost.runtime.cluster import wire
from dboost.version import __version__

_LEAST_WORKER_MIB = 320  # Python, Dask, Arrow and Numba take most of this.


def _probe(module: str, plugin: str | None = None) -> Any:
    """A function that gives a process's version and memory limit. If they will do, it imports `module`."""
    ours, least = __version__, _LEAST_WORKER_MIB * 2**20

    async def probe(dask_worker: Any = None) -> tuple[str, int | None]:
        import asyncio
        import importlib

        limit = getattr(getattr(dask_worker, "memory_manager", None), "memory_limit", None)
        try:
            version = str(importlib.import_module("dboost").__version__)
            if version == ours and (limit or least) >= least:
                loaded = await asyncio.to_thread(importlib.import_module, module)
                if plugin is not None and getattr(loaded, plugin).name not in dask_worker.plugins:
                    await dask_worker.plugin_add(getattr(loaded, plugin)(), getattr(loaded, plugin).name)
        except ImportError as error:
            version = "none" if error.name == "dboost" else f"a broken one ({error})"
        return version, limit

    return probe


def _judge(process: str, version: str, limit: int | None) -> None:
    if version != __version__:
        raise ClusterError(
            f"Every process needs dboost {__version__}, but {process} has {version}. Install it there."
        )
    if limit and limit < _LEAST_WORKER_MIB * 2**20:
        raise ParameterError(
            f"Workers need {_LEAST_WORKER_MIB} MiB, but {process} is limited to {limit >> 20} MiB."
        )


def check_scheduler(client: Client) -> None:
    _judge("the scheduler", *client.run_on_scheduler(_probe("dboost.runtime.cluster.scheduler")))


def check_processes(client: Client) -> None:
    check_scheduler(client)
    for address, found in client.run(_probe("dboost"), on_error="ignore").items():
        _judge(f"the worker {address}", *found)


async def install_on(worker: Any) -> None:
    """Check a worker from the scheduler, and give it the plugin. Workers that no job uses never get it."""
    found = await wire.run_on(worker, _probe("dboost.runtime.cluster.worker", "ShardPlugin"))
    _judge(f"the worker {worker.address}", *found)
