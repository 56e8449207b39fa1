"""Counting the interpreter's calls, and sampling what keeps a fit on one core."""

import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

SAMPLE_SECONDS = 0.001


@contextmanager
def counting_calls() -> Iterator[Callable[[], int]]:
    """Yield a function that tells how many Python and C calls this thread and all new ones have made."""
    calls = count()  # Threads can advance this without a lock.

    def note(frame: object, event: str, argument: object) -> None:
        if event in ("call", "c_call"):
            next(calls)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        yield lambda: next(calls)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


@contextmanager
def sampling_serial_work() -> Iterator[list[bool]]:
    """Yield a growing list that tells, for each sample, whether this thread held the GIL or was in the reducer.

    A second thread sleeps again and again. Linux counts one context switch for the sleep, and another if the
    thread then has to wait for the GIL. Unlike the length of the wait, that count ignores other processes.
    """
    samples, done, watched = [], threading.Event(), threading.get_ident()

    def sample() -> None:
        while not done.is_set():
            before = _context_switches()
            time.sleep(SAMPLE_SECONDS)
            samples.append(_context_switches() - before > 1 or _is_in_reducer(watched))

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        sampler.join()


def _context_switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _is_in_reducer(thread: int) -> bool:
    """Whether a thread is growing a round, but not answering one of the reducer's requests."""
    functions = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._current_frames()[thread])}
    return "boost" in functions and "answer" not in functions
