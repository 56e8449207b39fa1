"""Running tasks side by side. A `ThreadPoolExecutor` holds the GIL five times as long for each task."""

import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

Argument = TypeVar("Argument")
_Task = tuple[Callable[[Any], object], Any, list[BaseException], "threading.Lock"]
"""A function, its argument, where to put its error, and a lock that is held until it has ended."""


class Helpers:
    """Threads that start when they are first needed, and end when this is closed or collected."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stop = weakref.finalize(self, self._tasks.put, None)

    def run(self, work: Callable[[Argument], object], arguments: Sequence[Argument]) -> None:
        """Call `work` on the first argument here, and on the others on helpers. Raise only after all have ended."""
        own, *others = arguments
        errors: list[BaseException] = []
        running: list[threading.Lock] = []
        while len(self._threads) < len(others):
            thread = threading.Thread(target=_serve, args=[self._tasks], name="dboost", daemon=True)
            thread.start()
            self._threads.append(thread)
        try:
            for argument in others:
                (lock := threading.Lock()).acquire()
                self._tasks.put((work, argument, errors, lock))
                running += [lock]
            work(own)
            _wait_for(running)
        except BaseException:
            _wait_for(running)
            raise
        if errors:
            raise errors[0]

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()


def _wait_for(locks: "Sequence[threading.Lock]") -> None:
    for lock in locks:
        with lock:
            pass


def _serve(tasks: "SimpleQueue[_Task | None]") -> None:
    while task := tasks.get():
        work, argument, errors, lock = task
        try:
            work(argument)
        except BaseException as error:
            errors.append(error)
        del task, work, argument, errors  # An idle thread must not keep a job's pages alive.
        lock.release()
    tasks.put(None)  # This ends the next thread.
