"""What a format provides: a way to recognise its data, and pieces that read the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dboost.kernels.sparse import Entries
from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.bounds import Bounds, Scope
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema
from dboost.training.protocol.source import Column, ReadLimits


class Piece(ABC):
    """One file, store or frame. A format subclasses this, and needs to define only `read`."""

    name: str

    @abstractmethod
    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        """Yield these rows in their stored types, with at least these fields, within the limits."""

    @property
    def address(self) -> str:
        """Where the rows lie. It is a URL if they come over a network."""
        return self.name

    @property
    def group_starts(self) -> Sequence[int]:
        """The ascending rows at which decoding can start. To reach any other, the rows before it are decoded."""
        return range(2**48)

    @property
    def pickled_bytes(self) -> int:
        """The size of the rows that are pickled with the piece. It is 0 unless they can be lent batch by batch."""
        return 0

    @property
    def statistics(self) -> Mapping[FieldPath, Bounds]:
        """The bounds of the fields that a filter names, with an entry for each of `group_starts`."""
        return {}

    @property
    def version(self) -> int | None:
        """The version of the table that the piece belongs to, if that has versions."""
        return None

    def narrow(self, start: int, stop: int) -> "Piece":
        """Return a piece with the same row numbers that holds no rows in memory but these."""
        return self

    def fingerprint(self) -> str | None:
        """Return text that changes whenever the stored data does, or None if the data ends with the job."""
        return None

    def entries(self, names: Sequence[str], start: int, stop: int) -> Entries | None:
        """Return the non-zeros of these columns and rows, if the piece is a sparse matrix that has them."""
        return None


@dataclass(frozen=True, eq=False)
class FilePiece(Piece):
    """A piece that workers read from a path or URL."""

    location: Location

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.location.name


@dataclass(frozen=True)
class Constant:
    """A column with one value in all rows of a part. `value` is an array of length 1."""

    column: Column
    value: pa.Array


@dataclass(frozen=True)
class Entry:
    """A file or folder that one format reads. `root` is the path that the user named, at or above it."""

    location: Location
    root: str


@dataclass(frozen=True)
class Part:
    """The rows of a piece from `start` up to `stop`."""

    piece: Piece
    layout: FlatSchema
    start: int
    stop: int
    constants: Mapping[str, Constant] = field(default_factory=dict)
    entry: Entry | None = None
    """If this is set, the `key=value` folders above the entry have yet to be added to `constants`."""

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class StoredFormat:
    """A kind of file or folder. `recognises` gets a path and the names in it, which are None for a file."""

    recognises: Callable[[Location, frozenset[str] | None], bool]
    open: Callable[[Sequence[Entry]], list[Part]]
    advice_for_fragments: str | None = None
    """If this is set, a folder or glob inside the table is refused with this advice, as it has dead rows."""
    hidden_row_folders: tuple[str, ...] = ()
    """These hidden folders of the table hold rows too, so they are refused in the same way."""
    is_store: bool = False
    """Everything below a store's path belongs to it, so no output may be written there."""
    markers: frozenset[str] = frozenset()
    """One of these files marks a folder of this format. They are asked for where folders cannot be listed."""
    log_folder: str | None = None
    """This subfolder lists the table's files, so no output may be written there."""
    open_scoped: Callable[[Sequence[Entry], Scope], list[Part]] | None = None
    """If the format has versions or statistics, this is called in place of `open`."""

    @classmethod
    def with_scope(
        cls,
        recognises: Callable[[Location, frozenset[str] | None], bool],
        open_scoped: Callable[[Sequence[Entry], Scope], list[Part]],
        **traits: Any,
    ) -> "StoredFormat":
        return cls(
            recognises, lambda entries: open_scoped(entries, Scope()), open_scoped=open_scoped, **traits
        )

    def parts(self, entries: Sequence[Entry], scope: Scope) -> list[Part]:
        return self.open_scoped(entries, scope) if self.open_scoped else self.open(entries)


@dataclass(frozen=True)
class ObjectFormat:
    """A kind of Python object that holds a table."""

    recognises: Callable[[object], bool]
    open: Callable[[Any], Part]
