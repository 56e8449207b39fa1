"""How much memory a job may use in this process."""

from contextlib import suppress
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
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def must_compile() -> bool:
    """Load Numba's runtime with one small kernel. If that was not in the cache, the others are not either."""
    dispatcher: Any = exp_each
    misses = dispatcher.stats.cache_misses.total()
    exp_each(np.zeros(1))
    return bool(dispatcher.stats.cache_misses.total() > misses)


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def machine_limit() -> int:
    """Return the size that this process could grow to, inside its container if it has one."""
    limits = [psutil.virtual_memory().available + resident_bytes()]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return int(min(limits))


def plan_budget(limit: int, resident: int, threads: int) -> Budget:
    spare = int(limit * _USABLE_SHARE) - resident - _LIBRARY_BYTES
    working = max(_LEAST_WORKING, min(spare * 2 // 3, threads * _WORKING_PER_THREAD))
    return Budget(working, pinned=max(0, spare - working))


def reducer_memory(limit: int) -> int:
    return min(max(limit // 16, 16 * MIB), 512 * MIB)
