"""How training reports on itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

Report = Callable[[int, str], None]
"""Takes how much is done, and a remark."""


class Progress(Protocol):
    def reading(self, title: str, rows: int, rows_read: Callable[[], int]) -> AbstractContextManager[object]:
        """A phase that ends when `rows_read()` has grown by `rows`."""

    def rounds(self, title: str, total: int) -> AbstractContextManager[Report]: ...
