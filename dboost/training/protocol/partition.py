"""The part of a dataset that one shard holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa

from dboost.training.protocol.resources import Offer
from dboost.training.protocol.source import ReadLimits, Source

NumberedBatches = Iterator[tuple[int, pa.RecordBatch]]
"""The batches of a partition, each with the number that its first row has in the whole dataset."""

TRAIN, SCORED = "train", "scored"
ALL_QUERIES = range(2**62)
LEAST_PART_ROWS = 2048  # Fewer rows cost more to hand to a thread than to work on.


def cut(span: range, parts: int) -> list[range]:
    """Cut a range into at most this many spans of nearly equal length, none of which is empty."""
    bounds = [span.start + len(span) * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds) if stop > start]


@dataclass(frozen=True)
class SortedRows:
    """Consecutive rows of a dataset, which a worker has converted to records and sorted by query."""

    rows: range
    offer: Offer
    """Given the first of the rows and a span of queries, this returns the records of those queries as bytes."""


@dataclass(frozen=True)
class Partition:
    """Part of a named dataset: consecutive rows, or the queries of the whole source that have these keys."""

    dataset: str
    source: Source
    group: str | None = None
    """The column that names each row's query, if the partition is of queries."""
    queries: range = ALL_QUERIES
    first_row: int = 0

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + self.source.rows)

    @property
    def span(self) -> range:
        return self.rows if self.group is None else self.queries

    @property
    def expected_rows(self) -> int:
        return self.own_rows(self.source.rows)

    def own_rows(self, rows: int) -> int:
        """Estimate how many of this many rows of the source belong to the partition."""
        return rows * len(self.queries) // len(ALL_QUERIES)

    def part(self, span: range) -> "Partition":
        return self.of_rows(span) if self.group is None else replace(self, queries=span)

    def share_of_rows(self) -> "Partition":
        """Return the rows to read in a pass that needs no whole queries. Over all shards, each row comes once."""
        if self.queries == ALL_QUERIES:
            return self
        start, stop = (
            self.source.rows * key // len(ALL_QUERIES) for key in (self.queries.start, self.queries.stop)
        )
        return self.part(ALL_QUERIES).of_rows(range(start, stop))

    def of_rows(self, rows: range) -> "Partition":
        """Return the part that has these rows, which are numbered as in the whole dataset."""
        source = self.source.slice(rows.start - self.first_row, rows.stop - self.first_row)
        return replace(self, first_row=rows.start, source=source)

    def split(self, threads: int) -> list["Partition"]:
        """Cut the rows into nearly equal parts, one for each thread, or fewer if they would be too small.

        A cut moves to the start of a row group if one is near, so that no two threads decode that group.
        """
        equal = cut(range(len(self.rows)), max(1, min(threads, len(self.rows) // LEAST_PART_ROWS)))
        bounds = []
        for part in equal:
            start = self.source.nearest_group_start(part.start)
            bounds.append(self.first_row + (start if 4 * abs(start - part.start) < len(part) else part.start))
        return [self.of_rows(range(start, stop)) for start, stop in pairwise([*bounds, self.rows.stop])]

    def read(self, columns: Sequence[str], limits: ReadLimits) -> NumberedBatches:
        row = self.first_row
        for batch in self.source.read(columns, limits):
            yield row, batch
            row += batch.num_rows
