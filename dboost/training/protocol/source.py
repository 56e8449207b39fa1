"""What training and prediction need of a table, wherever it is stored."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from dboost.kernels.sparse import Entries


@dataclass(frozen=True)
class Column:
    """One flat column of a source.

    `type` is null, boolean, an integer, float32, float64, a date, time, timestamp or duration, a string, a
    binary, or a dictionary of one of those. A dictionary means that the writer declared categories.
    """

    name: str
    type: pa.DataType
    parent: str | None = None
    """The list, struct or 2-D array that this is an element of. Naming the parent selects every element."""
    left_out: str | None = None
    """Why this is no feature unless it is named, such as "it is the pandas index"."""
    unreadable: str | None = None
    """Why this cannot be read at all, such as "it is a map". Selecting it is an error."""


@dataclass(frozen=True)
class ReadLimits:
    """What one call of `Source.read` may use."""

    batch_rows: int = 65_536
    memory: int = 256 * 2**20
    """The bytes that the reader's own buffers and one batch may take."""
    scratch: str | None = None
    """A private local folder for temporary files; None is the system's."""


class Source(Protocol):
    """A table whose rows are numbered from 0. It can be pickled, and read by many threads at once."""

    @property
    def name(self) -> str:
        """What messages call the table. It holds no credentials."""

    @property
    def rows(self) -> int: ...

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def locations(self) -> Sequence[str]:
        """The names of the files and stores that hold the rows."""

    @property
    def fingerprint(self) -> str | None:
        """A digest that changes whenever the stored data does. None for data in memory or spooled."""

    @property
    def row_groups(self) -> int:
        """How many runs of rows can be decoded apart. Reading a run's last rows decodes all of them."""

    def nearest_group_start(self, row: int) -> int:
        """Return the row nearest to this one at which such a run starts, or the table ends."""

    def slice(self, start: int, stop: int) -> "Source":
        """Return a source of these rows, numbered from 0 again. It pickles only what is needed to read them."""

    def read(self, names: Sequence[str], limits: ReadLimits) -> Iterator[pa.RecordBatch]:
        """Yield every row in order, in batches of 1 to `limits.batch_rows` rows with these columns.

        An array has its column's type, but any text column may come dictionary-encoded or not, with a
        dictionary that differs from batch to batch.
        """

    def entries(self, names: Sequence[str]) -> Entries | None:
        """The non-zeros of these columns, if they all belong to one sparse matrix in memory."""

    def locate(self, row: int) -> str:
        """Where a user finds this row, such as "row 17 of data/part.3.parquet"."""


def natural_key(path: str) -> tuple[list[list[Any]], str]:
    """The order of files and of features: runs of digits go by value, so that part.2 precedes part.10."""
    names = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(run) if index % 2 else run for index, run in enumerate(runs)] for runs in names], path
