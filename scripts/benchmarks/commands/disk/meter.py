"""What has been spent by the end of each round of a fit, as Linux records it."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from faults.remains import nameless_files


class Reading(NamedTuple):
    """Running totals. `read_bytes` were asked of the system, and `disk_bytes` were not in its cache."""

    seconds: float
    dropping_seconds: float
    read_bytes: float
    disk_bytes: float


class Meter:
    """Records, after each round, the time and the bytes that the processes `pids` have read.

    If `uncached` is given, it then drops the system's cache of the files that they hold open in that folder.
    """

    def __init__(self, pids: Sequence[int] = (), uncached: Path | None = None) -> None:
        self._pids, self._uncached = pids, uncached
        self._start, self._dropping_seconds = time.perf_counter(), 0.0
        self.readings: list[Reading] = []

    def end_round(self, *_: object) -> None:
        counters, now = [_io_counters(pid) for pid in self._pids], time.perf_counter()
        totals = (sum(own[name] for own in counters) for name in ("rchar", "read_bytes"))
        self.readings.append(Reading(now - self._start, self._dropping_seconds, *totals))
        if self._uncached:
            for pid in self._pids:
                _drop_cache(pid, self._uncached)
            self._dropping_seconds += time.perf_counter() - now

    @property
    def per_round(self) -> Reading:
        """The mean cost of a round, leaving out the first."""
        first, *_, last = self.readings
        return Reading(*((b - a) / (len(self.readings) - 1) for a, b in zip(first, last, strict=True)))


def _io_counters(pid: int) -> dict[str, int]:
    lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    return {name: int(value) for name, value in (line.split(":") for line in lines)}


def _drop_cache(pid: int, folder: Path) -> None:
    for path in nameless_files(pid, folder):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb", buffering=0) as file:
            os.fdatasync(file.fileno())  # Unwritten pages cannot be dropped.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
