"""How training reports on itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

Report = Callable[[int, str], None]
"""A function that is told how many rounds are done, and a remark to show beside that."""


class Progress(Protocol):
    def reading(self, title: str, rows: int, rows_read: Callable[[], int]) -> AbstractContextManager[object]:
        """Show a phase that reads data. It is complete when `rows_read()` has grown by `rows`."""

    def rounds(self, title: str, total: int) -> AbstractContextManager[Report]: ...
