"""Treating SIGTERM, and Ctrl-Break on Windows, as Ctrl-C, so that a stopped job saves its work first."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """Its argument is the signal's number."""


def _terminate(number: int, _: object) -> None:
    raise Terminated(number)


@contextmanager
def catching_sigterm() -> Iterator[None]:
    """The process still ends, once the block has cleaned up. A handler of the user's own is left alone."""
    # Windows lets no process handle another's SIGTERM, so job runners there send Ctrl-Break.
    known = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    caught = [number for number in known if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread() or not caught:
        yield
        return
    for number in caught:
        signal.signal(number, _terminate)
    try:
        yield
    except Terminated as termination:
        raise SystemExit(128 + termination.args[0]) from None
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
