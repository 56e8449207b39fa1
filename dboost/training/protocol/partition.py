"""The part of a dataset that one shard holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa

from dboost.training.protocol.source import ReadLimits, Source

NumberedBatches = Iterator[tuple[int, pa.RecordBatch]]
"""Batches of a share, each after the global number of its first row."""

TRAIN, SCORED = "train", "scored"
ALL_QUERIES = range(2**62)
LEAST_PART_ROWS = 2048  # Fewer rows cost more to hand to a thread than to work on.


def cut(span: range, parts: int) -> list[range]:
    """At most this many spans of equal length, none of them empty."""
    bounds = [span.start + len(span) * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds) if stop > start]


@dataclass(frozen=True)
class Partition:
    """Part of a named dataset: consecutive rows, or the queries of the whole source that have these keys."""

    dataset: str
    first_row: int
    source: Source
    queries: range | None = None

    @classmethod
    def whole(cls, dataset: str, source: Source, by_query: bool = False) -> "Partition":
        return cls(dataset, 0, source, ALL_QUERIES if by_query else None)

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + self.source.rows)

    @property
    def span(self) -> range:
        return self.rows if self.queries is None else self.queries

    @property
    def expected_rows(self) -> int:
        return self.kept(self.source.rows)

    def kept(self, rows: int) -> int:
        """About how many of these rows of the source are the share's."""
        return rows * len(self.queries or ALL_QUERIES) // len(ALL_QUERIES)

    def part(self, span: range) -> "Partition":
        return self.of_rows(span) if self.queries is None else replace(self, queries=span)

    def of_rows(self, rows: range) -> "Partition":
        """By their global numbers."""
        source = self.source.slice(rows.start - self.first_row, rows.stop - self.first_row)
        return replace(self, first_row=rows.start, source=source)

    def split(self, threads: int) -> list["Partition"]:
        """The rows, in equal slices for at most this many threads."""
        return [
            self.of_rows(rows)
            for rows in cut(self.rows, max(1, min(threads, len(self.rows) // LEAST_PART_ROWS)))
        ]

    def read(self, columns: Sequence[str], limits: ReadLimits) -> NumberedBatches:
        row = self.first_row
        for batch in self.source.read(columns, limits):
            yield row, batch
            row += batch.num_rows
