"""The memory benchmark's table, and the growth from each size to the next."""

from itertools import pairwise

from benchmarks.local_cluster import WORKERS
from benchmarks.memory import Footprint
from benchmarks.report import MIB, format_table

PROCESSES = [*(f"Worker {number + 1}" for number in range(WORKERS)), "Scheduler", "Client"]
HEADER = ["Rows", "Time (s)", *(f"{process} (MiB)" for process in PROCESSES), "Pauses", "Restarts"]


def format_memory(warm_up: Footprint, footprints: dict[int, Footprint]) -> str:
    rows = [_row(f"{size:,}", footprint) for size, footprint in footprints.items()]
    growth = [
        _growth(f"{small:,} to {large:,}", footprints[small], footprints[large])
        for small, large in pairwise(footprints)
    ]
    return format_table(HEADER, [_row("warm-up", warm_up), *rows, *growth])


def _peaks(footprint: Footprint) -> list[int]:
    return [*footprint.worker_peaks, footprint.scheduler_peak, footprint.client_peak]


def _row(label: str, footprint: Footprint) -> list[str]:
    peaks = [f"{peak / MIB:.0f}" for peak in _peaks(footprint)]
    return [label, f"{footprint.seconds:.1f}", *peaks, str(footprint.pauses), str(footprint.restarts)]


def _growth(label: str, small: Footprint, large: Footprint) -> list[str]:
    changes = [after - before for before, after in zip(_peaks(small), _peaks(large), strict=True)]
    peaks = [f"{change / MIB:+.1f}" for change in changes]
    return [label, f"{large.seconds / small.seconds:.2f}x", *peaks, "", ""]
