"""The source of the rows that pass a filter.

It remembers only how many rows pass in each *stretch* of the source beneath it, which is a row group or a run of
many rows. Each read applies the filter again, so that nothing is kept for each row.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dboost.errors import DBoostError
from dboost.kernels.jit import Array
from dboost.kernels.sparse import Entries
from dboost.storage.sources.core.batches import Batches, blank_batches, coalesce, trim
from dboost.storage.sources.core.buffers import from_numpy
from dboost.storage.sources.core.checksums import digest
from dboost.storage.sources.files.stamps import changed
from dboost.storage.sources.filters.condition import Condition
from dboost.training.protocol.source import Column, ReadLimits, Source


@dataclass(frozen=True, eq=False, repr=False)
class FilteredSource:
    source: Source
    condition: Condition
    starts: Array
    stops: Array
    """Each stretch has the source's rows from its start up to its stop, and at least one of them passes."""
    offsets: Array
    """These number each stretch's first row that passes, and then the end. A slice may begin below 0."""
    rows: int

    @classmethod
    def of(
        cls, source: Source, condition: Condition, starts: Array, stops: Array, counts: Array
    ) -> "FilteredSource":
        """`counts` says how many rows pass in each stretch."""
        offsets = np.concatenate([[0], np.cumsum(counts[counts > 0])])
        whole = cls(source, condition, starts[counts > 0], stops[counts > 0], offsets, int(offsets[-1]))
        return whole.slice(0, whole.rows)

    def __repr__(self) -> str:
        return f"<Source {self.name}, {self.condition.title}: {self.rows:,} rows>"

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def columns(self) -> Sequence[Column]:
        return self.source.columns

    @property
    def locations(self) -> Sequence[str]:
        return self.source.locations

    @cached_property
    def fingerprint(self) -> str | None:
        stored, stretches = self.source.fingerprint, (x.tolist() for x in (self.starts, self.offsets))
        return stored and digest([stored, self.condition.sql, self.condition.columns, *stretches, self.rows])

    @property
    def row_groups(self) -> int:
        return len(self.starts)

    def nearest_group_start(self, row: int) -> int:
        starts = self.offsets.clip(0, self.rows)
        return int(starts[np.abs(starts - row).argmin()])

    def slice(self, start: int, stop: int) -> "FilteredSource":
        if (stop := min(stop, self.rows)) <= start:
            none, offsets = self.starts[:0], np.zeros(1, np.int64)
            return FilteredSource(self.source.slice(0, 0), self.condition, none, none, offsets, 0)
        first, last = np.searchsorted(self.offsets, start, "right") - 1, np.searchsorted(self.offsets, stop)
        starts, stops = self.starts[first:last], self.stops[first:last]
        source = self.source.slice(int(starts[0]), int(stops[-1]))
        shift, rows = starts[0], stop - start
        own_offsets = self.offsets[first : last + 1] - start
        return FilteredSource(source, self.condition, starts - shift, stops - shift, own_offsets, rows)

    def read(self, names: Sequence[str], limits: ReadLimits) -> Batches:
        if not names or not self.rows:
            return blank_batches(self.rows, limits.batch_rows)
        return coalesce((batch for span in self._spans() for batch in span._read_span(names, limits)), limits)

    def entries(self, names: Sequence[str]) -> Entries | None:
        if not self.rows or (matrix := self.source.entries(names)) is None:
            return None
        rows = self._source_rows()
        lengths = matrix.starts[rows + 1] - matrix.starts[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        taken = np.repeat(matrix.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Entries(starts, matrix.positions[taken], matrix.values[taken], matrix.chosen)

    def locate(self, row: int) -> str:
        if 0 <= row < self.rows:
            with suppress(DBoostError):  # The rows may be out of reach of the process that words an error.
                one = self.slice(row, row + 1)
                return one.source.locate(int(one._source_rows()[0]))
        return f"row {row} of those in {self.name} that pass {self.condition.title}"

    def _spans(self) -> Iterator["FilteredSource"]:
        """Yield a slice for each run of stretches that follow one another with no gap."""
        gaps = self.offsets[1:-1][self.starts[1:] != self.stops[:-1]].tolist()
        return map(self.slice, [0, *gaps], [*gaps, self.rows])

    def _read_span(self, names: Sequence[str], limits: ReadLimits) -> Batches:
        first = -int(self.offsets[0])
        if self.offsets[-1] + first == self.source.rows:
            # All rows pass, so the filter need not be evaluated.
            return self.source.slice(first, first + self.rows).read(names, limits)
        return trim(self._passing(names, limits), first, first + self.rows)

    def _passing(self, names: Sequence[str], limits: ReadLimits) -> Batches:
        # A batch and its filtered copy exist at the same time.
        limits = replace(limits, memory=limits.memory * 9 // 10)
        for batch in self.source.read(list(dict.fromkeys([*names, *self.condition.names])), limits):
            passes, wanted = self.condition.passes(batch), batch.select(names)
            yield wanted if passes.all() else wanted.filter(from_numpy(passes))
        # The reader stops asking once it has the rows that were counted, so some of them are gone.
        raise changed(self.name)

    def _source_rows(self) -> Array:
        """Return each row's number in the source beneath."""
        found, row, first = [], 0, -int(self.offsets[0])
        for batch in self.source.read(self.condition.names, ReadLimits()):
            found.append(row + np.flatnonzero(self.condition.passes(batch)))
            row += batch.num_rows
        return np.concatenate(found)[first : first + self.rows]
