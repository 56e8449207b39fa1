"""How much memory a job may use in this process."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from dboost.kernels.elementary import exp_each
from dboost.training.protocol.resources import Budget

MIB = 2**20
_USABLE_SHARE = 0.68  # Dask warns at 0.7 of a worker's limit, pauses it at 0.8 and kills it at 0.95.
_LIBRARY_BYTES = 32 * MIB  # This is for kernels and readers that load after the job has begun.
_LEAST_WORKING, _WORKING_PER_THREAD = 32 * MIB, 1024 * MIB
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_CGROUP_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}
"""These are the files with limits, by controller. Version 2 of cgroups names no controller."""


def must_compile() -> bool:
    """Load Numba's runtime with one small kernel. If that was not in the cache, the others are not either."""
    dispatcher: Any = exp_each
    misses = dispatcher.stats.cache_misses.total()
    exp_each(np.zeros(1))
    return bool(dispatcher.stats.cache_misses.total() > misses)


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def machine_limit() -> int:
    """Return the size that this process could grow to, given what other processes use."""
    return min(int(psutil.virtual_memory().available) + resident_bytes(), system_limit())


def system_limit() -> int:
    """Return the least of the machine's memory and the limits that the system sets for this process."""
    return min([int(_dask_system().memory_limit()), *_nested_cgroup_limits()])


@cache
def _dask_system() -> Any:
    """Load `distributed.system` alone, because a fit on threads should not wait for the whole package to load."""
    package: Any = find_spec("distributed")
    spec: Any = PathFinder.find_spec("distributed.system", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def _nested_cgroup_limits() -> Iterator[int]:
    """Dask reads only the root cgroup, but Slurm and systemd set their limits on the way down to the process's."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups = list(accumulate(filter(None, path.split("/")), "{}/{}".format, initial=""))
            for controller in _CGROUP_FILES.keys() & controllers.split(","):
                for group, name in product(groups, _CGROUP_FILES[controller]):
                    # A group with no limit lacks the file, or says "max".
                    with (
                        suppress(OSError, ValueError),
                        open(f"{_CGROUP_ROOT}/{controller}{group}/{name}", "rb") as file,
                    ):
                        yield int(file.read())


def plan_budget(limit: int, resident: int, threads: int) -> Budget:
    spare = int(limit * _USABLE_SHARE) - resident - _LIBRARY_BYTES
    working = max(_LEAST_WORKING, min(spare * 2 // 3, threads * _WORKING_PER_THREAD))
    return Budget(working, pinned=max(0, spare - working))


def stream_memory(limit: int) -> int:
    """Return how much of a stream may stay in memory: a third of what a job could still use."""
    return (int(limit * _USABLE_SHARE) - resident_bytes()) // 3


def reducer_memory(limit: int) -> int:
    return min(max(limit // 16, 16 * MIB), 512 * MIB)
