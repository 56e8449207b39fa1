"""Doing something at intervals while other work goes on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating(action: Callable[[], None], seconds: float, name: str) -> Iterator[None]:
    """Call `action` on a thread of this name after each such interval. The thread ends with the block."""
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            action()

    (thread := threading.Thread(target=repeat, name=name, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
