"""Timing one call, or the fastest of several runs."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

Result = TypeVar("Result")
Clock = Callable[[], float]


def timed(job: Callable[[], Result], clock: Clock = time.perf_counter) -> tuple[Result, float]:
    """Return the job's result and the seconds that it took."""
    start = clock()
    result = job()
    return result, clock() - start


def fastest(
    jobs: Sequence[Callable[[], object]], repeats: int, clock: Clock = time.perf_counter
) -> list[float]:
    """Return each job's shortest time. The jobs take turns, so that a busy spell slows them alike."""
    turns = [[timed(job, clock)[1] for job in jobs] for _ in range(repeats)]
    return [min(seconds) for seconds in zip(*turns, strict=True)]
