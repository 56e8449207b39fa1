"""What a format provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema
from dboost.storage.sources.files.locations import Location
from dboost.training.protocol.source import Column, ReadLimits


class Piece(Protocol):
    """One file, store or frame."""

    @property
    def name(self) -> str: ...

    def read(
        self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits
    ) -> Iterator[pa.RecordBatch]:
        """Yield these rows in their stored types, with at least these fields, within the limits."""

    def narrow(self, start: int, stop: int) -> "Piece":
        """The same piece, with the same row numbers, free to forget all other rows."""


@runtime_checkable
class Fingerprinted(Protocol):
    """A piece that outlives the job."""

    def fingerprint(self) -> str:
        """Text that changes whenever the stored data does."""


@dataclass(frozen=True)
class Constant:
    """A column with one value in all rows of a part."""

    column: Column
    value: pa.Array
    """Of length 1."""


@dataclass(frozen=True)
class Entry:
    """A file or folder that one format reads."""

    location: Location
    root: str
    """The path that the user named, at or above the entry."""


@dataclass(frozen=True)
class Part:
    """The rows of a piece from `start` up to `stop`."""

    piece: Piece
    layout: FlatSchema
    start: int
    stop: int
    constants: Mapping[str, Constant] = field(default_factory=dict)
    entry: Entry | None = None
    """Set until the names of the folders above the piece have become constants."""

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class StoredFormat:
    """A kind of file or folder."""

    recognises: Callable[[Location, frozenset[str] | None], bool]
    """Given a path and the names in it, which are None for a file."""
    open: Callable[[Sequence[Entry]], list[Part]]
    advice_for_fragments: str | None = None
    """Set if a folder or glob within one gives wrong rows. It tells the user what to do instead."""


@dataclass(frozen=True)
class ObjectFormat:
    """A kind of Python object."""

    recognises: Callable[[object], bool]
    open: Callable[[Any], Part]
