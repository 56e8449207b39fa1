"""Progress as a bar for each phase on a terminal, and as plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from tqdm import tqdm

from dboost.errors import DBoostError
from dboost.storage.repetition import repeating
from dboost.training.protocol.runner import Report

logger = logging.getLogger("dboost")

_POLL_SECONDS, _LOG_SECONDS = 0.25, 10.0


class Display:
    """Shows and times a job's phases. `wanted` is the `progress` parameter. Lines go to the "dboost" logger."""

    def __init__(self, wanted: bool | None) -> None:
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._silent = wanted is False
        self._bars = on_terminal and not self._silent
        self._printing = wanted is True and not logger.isEnabledFor(logging.INFO)
        self.seconds: dict[str, float] = {}
        """The seconds that each phase has taken, by its title."""

    @contextmanager
    def timing(self, title: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[title] = self.seconds.get(title, 0.0) + time.monotonic() - started

    @contextmanager
    def reading(self, title: str, rows: int, rows_read: Callable[[], int]) -> Iterator[None]:
        if self._silent or not (self._bars or self._printing or logger.isEnabledFor(logging.INFO)):
            with self.timing(title):
                yield
            return
        before = rows_read()
        with self._phase(title, rows, "rows") as report:

            def poll() -> None:
                with suppress(DBoostError):  # The job's own thread reports the failure.
                    report(min(rows, max(0, rows_read() - before)), "")

            with repeating(poll, _POLL_SECONDS, "dboost-progress"):
                yield
            report(rows, "")

    def rounds(self, title: str, total: int) -> AbstractContextManager[Report]:
        return self._phase(title, total, "rounds")

    @contextmanager
    def _phase(self, title: str, total: int, unit: str) -> Iterator[Report]:
        with self.timing(title), (self._bar if self._bars else self._lines)(title, total, unit) as report:
            yield report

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
    def _lines(self, title: str, total: int, unit: str) -> Iterator[Report]:
        started = logged = time.monotonic()
        latest = 0, ""

        def write() -> None:
            line = f"{title}: {latest[0]:,} of {total:,} {unit} in {time.monotonic() - started:.1f} s. {latest[1]}"
            if self._printing:
                print(line.rstrip(), file=sys.stderr)
            elif not self._silent:
                logger.info("%s", line.rstrip())

        def report(done: int, remark: str) -> None:
            nonlocal latest, logged
            latest = done, remark
            if time.monotonic() - logged >= _LOG_SECONDS:
                logged = time.monotonic()
                write()

        yield report
        write()
