"""Treating SIGTERM as Ctrl-C, so that a job that is told to stop saves its work first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def catching_sigterm() -> Iterator[None]:
    """The process still ends, once the block has cleaned up. A handler of the user's own is left alone."""
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    ):
        yield
        return
    signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
