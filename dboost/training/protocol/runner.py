"""What the caller is lent: a handle on one job's shards and reducer, and a display of their progress."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Shards
from dboost.training.protocol.resources import Result


class Runner(Shards, Protocol):
    def place(self, partition: Partition) -> None:
        """Divide a whole dataset among the shards."""

    def run(self, step: Callable[..., Result], *args: Any) -> Result:
        """Call ``step(reducer, *args)`` in the process of the job's `Reducer`, which can ask the shards."""

    def stream(
        self, step: Callable[..., Generator[Result, None, None]], *args: Any
    ) -> Generator[Result, None, None]:
        """Like `run`, for a generator. It may run ahead of the caller, until it ends or the caller closes it."""

    def rows_read(self) -> int:
        """How many rows the shards have read from sources so far. Any thread may ask at any time."""

    def close(self) -> None: ...


Report = Callable[[int, str], None]
"""A function that is told how many rounds are done, and a remark to show beside that."""


class Progress(Protocol):
    def reading(self, title: str, rows: int, rows_read: Callable[[], int]) -> AbstractContextManager[object]:
        """Show a phase that reads data. It is complete when `rows_read()` has grown by `rows`."""

    def rounds(self, title: str, total: int) -> AbstractContextManager[Report]: ...
