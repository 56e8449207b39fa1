"""Progress as a bar for each phase on a terminal, and as plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from tqdm import tqdm

from dboost.errors import DBoostError
from dboost.storage.repetition import repeating
from dboost.training.protocol.runner import Report

logger = logging.getLogger("dboost")

_ROWS_WORTH_COUNTING = 1_000_000
_THREAD = "dboost-progress"
_POLL_SECONDS, _LOG_SECONDS = 0.25, 5.0


class Display:
    """Shows and times a job's phases. `wanted` is the `progress` parameter.

    Lines go to the "dboost" logger if that is listened to, and otherwise to standard error.
    """

    def __init__(self, wanted: bool | None) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._silent = wanted is False
        self._bars = on_terminal and not self._silent
        self._printing = not logger.isEnabledFor(logging.INFO)
        self._shows_short_phases = wanted is True or not self._printing
        self.seconds: dict[str, float] = {}
        """The seconds that each phase has taken, by its title."""

    @contextmanager
    def timing(self, title: str) -> Iterator[None]:
        """Time a phase whose size is not known."""
        with self._timed(title), nullcontext() if self._bars else self._lines(title, lambda: None):
            yield

    @contextmanager
    def reading(self, title: str, rows: int, rows_read: Callable[[], int]) -> Iterator[None]:
        # On a cluster a count takes a message to each worker, which a small job that shows nothing is spared.
        if self._silent or not (self._bars or self._shows_short_phases or rows >= _ROWS_WORTH_COUNTING):
            with self.timing(title):
                yield
            return
        before, done, is_over = rows_read(), 0, False

        def count() -> int:
            nonlocal done
            with suppress(DBoostError):  # The job's own thread reports the failure.
                done = rows if is_over else min(rows, max(0, rows_read() - before))
            return done

        with self._timed(title), ExitStack() as stack:
            if self._bars:
                report = stack.enter_context(self._bar(title, rows, "rows"))
                stack.callback(lambda: report(count() if is_over else done, ""))
                stack.enter_context(repeating(lambda: report(count(), ""), _POLL_SECONDS, _THREAD))
            else:
                stack.enter_context(self._lines(title, lambda: (f"{count():,} of {rows:,} rows", "")))
            yield
            is_over = True

    @contextmanager
    def rounds(self, title: str, total: int) -> Iterator[Report]:
        latest = 0, ""

        def note(done: int, remark: str) -> None:
            nonlocal latest
            latest = done, remark

        def status() -> tuple[str, str]:
            done, remark = latest
            return f"{done:,} of {total:,} rounds", remark

        with self._timed(title):
            if self._bars:
                with self._bar(title, total, "rounds") as report:
                    yield report
            else:
                with self._lines(title, status):
                    yield note

    @contextmanager
    def _timed(self, title: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[title] = self.seconds.get(title, 0.0) + time.monotonic() - started

    @contextmanager
    def _bar(self, title: str, total: int, unit: str) -> Iterator[Report]:
        with tqdm(
            desc=title, total=total, unit=f" {unit}", unit_scale=unit == "rows", dynamic_ncols=True
        ) as bar:

            def report(done: int, remark: str) -> None:
                bar.set_postfix_str(remark, refresh=False)
                bar.update(done - bar.n)

            yield report

    @contextmanager
    def _lines(self, title: str, status: Callable[[], tuple[str, str] | None]) -> Iterator[None]:
        """Write a count and a remark every few seconds. A thread does it, so a long round cannot hold it up."""
        if self._silent:
            yield
            return
        started, has_written = time.monotonic(), False

        def write() -> None:
            nonlocal has_written
            has_written, seconds = True, f"{time.monotonic() - started:.1f} s"
            found = status()
            self._write(
                f"{title}: {found[0]} in {seconds}. {found[1]}".rstrip() if found else f"{title}: {seconds}."
            )

        with repeating(write, _LOG_SECONDS, _THREAD):
            yield
        if has_written or (self._shows_short_phases and status()):
            write()

    def _write(self, line: str) -> None:
        if not self._printing:
            logger.info("%s", line)
        elif sys.stderr is not None:
            with suppress(OSError, ValueError):  # A closed log must not end the job.
                print(line, file=sys.stderr, flush=True)
