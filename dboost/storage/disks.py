"""Checking the folders that pages go to, and noticing when they are slow."""

import os
import shutil
import sys
import time
from collections.abc import Sequence

import psutil

from dboost.errors import DiskError

_IN_MEMORY = ("tmpfs", "ramfs")
_SECONDS_WATCHED, _SLOW_SHARE = 5.0, 0.25


def _disk_reads() -> int:
    """Return a count that grows when this process reads from a disk. On Windows, cached reads count too."""
    if sys.platform == "win32":
        return psutil.Process().io_counters().read_count
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock


class DiskClock:
    """Counts the seconds that threads spend in reads, off the CPU."""

    def __init__(self) -> None:
        self.waited = 0.0
        self._since, self._blocks = time.monotonic(), _disk_reads()

    def is_slow(self, threads: int) -> bool:
        """Return whether reads that reached the disk took much of the last few seconds."""
        if (seconds := time.monotonic() - self._since) < _SECONDS_WATCHED:
            return False
        blocks = _disk_reads()
        slow = blocks > self._blocks and self.waited > _SLOW_SHARE * seconds * threads
        self.waited, self._since, self._blocks = 0.0, time.monotonic(), blocks
        return slow


def size_in_words(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{-(-size // 2**20)} MiB"


def check_space(folders: Sequence[str], needed: int) -> None:
    """Raise unless the pages fit. They are spread evenly over the folders, so the fullest disk decides."""
    devices = [os.stat(folder).st_dev for folder in folders]
    for folder, device in zip(folders, devices, strict=True):
        own, free = needed * devices.count(device) // len(folders), shutil.disk_usage(folder).free
        if own > free:
            raise DiskError(
                f"The pages need {size_in_words(own)} in {folder}, which has {size_in_words(free)} free. "
                "Choose another cache_dir, or add workers."
            )


def memory_warnings(folders: Sequence[str]) -> list[str]:
    mounts = {mount.mountpoint.rstrip("/") + "/": mount.fstype for mount in psutil.disk_partitions(all=True)}

    def kind_of(folder: str) -> str:
        enclosing = filter((os.path.realpath(folder) + "/").startswith, mounts)
        return mounts.get(max(enclosing, key=len, default=""), "")

    return [
        f"The cache {folder} is on {kind}, so pages that spill still take memory. Give cache_dir a disk."
        for folder in folders
        if (kind := kind_of(folder)) in _IN_MEMORY
    ]
