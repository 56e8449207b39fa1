"""The source that every format shares: parts, end to end."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from dboost.errors import DataError, suggestion
from dboost.kernels.sparse import Entries
from dboost.storage.sources.core.batches import Batches, blank_batches, coalesce
from dboost.storage.sources.core.checksums import digest
from dboost.storage.sources.core.flattener import Flattener
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.core.schema_drift import unify_columns
from dboost.training.protocol.source import Column, ReadLimits


@dataclass(frozen=True, eq=False, repr=False)
class PiecewiseSource:
    name: str
    columns: tuple[Column, ...]
    parts: tuple[Part, ...]
    offsets: tuple[int, ...]
    """These are the first row of each part, and then the number of rows."""
    interpretation: str = ""
    """This describes whatever decides the columns' values beside the stored data, for the fingerprint."""

    @classmethod
    def of(cls, name: str, parts: Sequence[Part]) -> "PiecewiseSource":
        # Writers guess the types of a file with no rows, so those count only if every file is empty.
        filled = tuple(part for part in parts if part.rows)
        return cls(name, unify_columns(filled or parts), filled, _offsets(filled))

    def __repr__(self) -> str:
        return f"<Source {self.name}: {self.rows:,} rows, {len(self.columns):,} columns>"

    @property
    def rows(self) -> int:
        return self.offsets[-1]

    @property
    def locations(self) -> list[str]:
        return [part.piece.address for part in self.parts]

    @property
    def fingerprint(self) -> str | None:
        marks = []
        for part in self.parts:
            if (fingerprint := part.piece.fingerprint()) is None:
                return None
            marks.append((part.piece.name, fingerprint, part.start, part.stop))
        return digest([*marks, self.interpretation] if self.interpretation else marks) if marks else None

    @property
    def pickled_bytes(self) -> int:
        return sum(part.piece.pickled_bytes for part in self.parts)

    @cached_property
    def row_groups(self) -> int:
        return sum(1 + len(_inner_starts(part)) for part in self.parts)

    def nearest_group_start(self, row: int) -> int:
        index = bisect_right(self.offsets, row) - 1
        part, shift = self.parts[index], self.parts[index].start - self.offsets[index]
        after = bisect_left(starts := _inner_starts(part), row + shift)
        near = part.start, *starts[max(0, after - 1) : after + 1], part.stop
        return min((start - shift for start in near), key=lambda start: abs(start - row))

    def slice(self, start: int, stop: int) -> "PiecewiseSource":
        parts = []
        for index in range(max(0, bisect_right(self.offsets, start) - 1), len(self.parts)):
            part = self.parts[index]
            shift = part.start - self.offsets[index]
            first, last = max(start + shift, part.start), min(stop + shift, part.stop)
            if first >= last:
                break
            parts.append(replace(part, piece=part.piece.narrow(first, last), start=first, stop=last))
        return replace(self, parts=tuple(parts), offsets=_offsets(parts))

    def read(self, names: Sequence[str], limits: ReadLimits) -> Batches:
        if not names:
            return blank_batches(self.rows, limits.batch_rows)
        return coalesce(self._read_parts(self._select(names), limits), limits)

    def entries(self, names: Sequence[str]) -> Entries | None:
        if len(self.parts) != 1:
            return None
        return self.parts[0].piece.entries(names, self.parts[0].start, self.parts[0].stop)

    def locate(self, row: int) -> str:
        if not 0 <= row < self.rows:
            return f"row {row} of {self.name}"
        index = bisect_right(self.offsets, row) - 1
        part = self.parts[index]
        return f"row {part.start + row - self.offsets[index]} of {part.piece.name}"

    def _select(self, names: Sequence[str]) -> list[Column]:
        by_name = {column.name: column for column in self.columns}
        for name in names:
            if name not in by_name:
                raise DataError(f"There is no column {name!r} in {self.name}.{suggestion(name, by_name)}")
            if reason := by_name[name].unreadable:
                raise DataError(f"Column {name!r} of {self.name} cannot be read: {reason}.")
        return [by_name[name] for name in names]

    def _read_parts(self, columns: Sequence[Column], limits: ReadLimits) -> Batches:
        layout = None
        for part in self.parts:
            if part.layout is not layout:
                layout, flattener = part.layout, Flattener(part.layout, columns, limits)
            yield from flattener.read(part)


def _inner_starts(part: Part) -> Sequence[int]:
    """Return the starts of the piece's row groups that lie after a part's first row, and within the part."""
    starts = part.piece.group_starts
    return starts[bisect_right(starts, part.start) : bisect_left(starts, part.stop)]


def _offsets(parts: Sequence[Part]) -> tuple[int, ...]:
    return tuple(accumulate((part.rows for part in parts), initial=0))
