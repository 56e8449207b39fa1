"""Running tasks side by side. An executor takes five times the Python for each task, all of it under the GIL."""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

Task = Callable[[], None]


class Helpers:
    """Threads that start when they are first needed, and end when this is closed or collected."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stop = weakref.finalize(self, self._tasks.put, None)

    def run(self, tasks: Sequence[Task]) -> None:
        """Run the first task on this thread and each other on a helper. None is still running on any exit."""
        own, *others = tasks
        ended: list[BaseException | None] = []
        signals: SimpleQueue[None] = SimpleQueue()

        def guarded(task: Task) -> None:
            error = None
            try:
                task()
            except BaseException as raised:
                error = raised
            ended.append(error)
            signals.put(None)

        def wait() -> None:
            while len(ended) < len(others):
                signals.get()

        while len(self._threads) < len(others):
            thread = threading.Thread(target=_serve, args=[self._tasks], name="dboost", daemon=True)
            thread.start()
            self._threads.append(thread)
        for task in others:
            self._tasks.put(partial(guarded, task))
        try:
            own()
            wait()
        except BaseException:
            wait()
            raise
        for error in filter(None, ended):
            raise error

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()


def _serve(tasks: "SimpleQueue[Task | None]") -> None:
    while task := tasks.get():
        task()
        del task  # An idle thread must not keep a job's pages alive.
    tasks.put(None)  # This ends the next thread.
