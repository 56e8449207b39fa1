"""One process's part of a job: its rows, their pages, and the fit that runs on them."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import draw_uniform_for
from dboost.kernels.jit import Array
from dboost.learning.randomness import row_draws
from dboost.learning.scratch import Scratch
from dboost.training.resources import PageStore, Resources, Slot
from dboost.training.source import ReadLimits, Source

if TYPE_CHECKING:
    from dboost.training.passes import ShardFit

Result = TypeVar("Result")
Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Batches of a share, each after the global number of its first row."""

TRAIN, SCORED = "train", "scored"
ALL_QUERIES = range(2**62)
LEAST_PART_ROWS = 2048  # Fewer rows cost more to hand to a thread than to work on.
_LEAST_READER_BYTES = 24 * 2**20


def cut(span: range, parts: int) -> list[range]:
    """At most this many spans of equal length, none of them empty."""
    bounds = [span.start + len(span) * part // parts for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds) if stop > start]


@dataclass(frozen=True)
class Share:
    """Part of a named dataset: consecutive rows, or the queries of the whole source that have these keys."""

    dataset: str
    first_row: int
    source: Source
    queries: range | None = None

    @classmethod
    def whole(cls, dataset: str, source: Source, by_query: bool = False) -> "Share":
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

    def part(self, span: range) -> "Share":
        return self.of_rows(span) if self.queries is None else replace(self, queries=span)

    def of_rows(self, rows: range) -> "Share":
        """By their global numbers."""
        source = self.source.slice(rows.start - self.first_row, rows.stop - self.first_row)
        return replace(self, first_row=rows.start, source=source)

    def split(self, threads: int) -> list["Share"]:
        """The rows, in equal slices for at most this many threads."""
        return [
            self.of_rows(rows)
            for rows in cut(self.rows, max(1, min(threads, len(self.rows) // LEAST_PART_ROWS)))
        ]

    def read(self, columns: Sequence[str], limits: ReadLimits) -> Batches:
        row = self.first_row
        for batch in self.source.read(columns, limits):
            yield row, batch
            row += batch.num_rows


@dataclass(frozen=True, eq=False)
class Page:
    """Some of a share, binned. A page never changes, so many fits can use it.

    Every page has the slots "bins" and "labels". It may have "weights", "offsets", "times", "groups", the keys
    of each large category under its column's name after "keys:", and "rows" if they are not consecutive.
    """

    dataset: str
    span: range
    rows: int
    slots: Mapping[str, Slot]

    def load(self, name: str, scratch: Scratch) -> Array | None:
        return self.slots[name].load(scratch) if name in self.slots else None

    def weights(self, scratch: Scratch) -> Array:
        return self.slots["weights"].load(scratch) if "weights" in self.slots else scratch.ones(self.rows)

    def row_numbers(self, scratch: Scratch) -> Array:
        return (
            self.slots["rows"].load(scratch)
            if "rows" in self.slots
            else np.arange(self.span.start, self.span.stop)
        )

    def draws(self, stream: np.uint64, scratch: Scratch, by_group: bool = False) -> Array:
        """A number in [0, 1) for each row. With `by_group`, rows of one group get the same."""
        draws = scratch.array("draws", (self.rows,))
        names = self.load("groups" if by_group and "groups" in self.slots else "rows", scratch)
        if names is None:
            return row_draws(stream, self.span.start, draws)
        draw_uniform_for(np.uint64(stream), names, draws)
        return draws


class Meter:
    """Counts the rows read from sources."""

    def __init__(self) -> None:
        self.rows, self._lock = 0, threading.Lock()

    def add(self, rows: int) -> None:
        with self._lock:
            self.rows += rows


class Shard:
    def __init__(self, resources: Resources, meter: Meter | None = None) -> None:
        self.resources, self.meter = resources, meter or Meter()
        self.shares: list[Share] = []
        self.pages: list[Page] = []
        self.stores: dict[str, PageStore] = {}
        self._fit: ShardFit | None = None

    @property
    def fit(self) -> "ShardFit":
        assert self._fit is not None
        return self._fit

    @property
    def readers(self) -> int:
        """How many threads can afford to read at once."""
        return max(1, min(self.resources.threads, self.resources.budget.working // _LEAST_READER_BYTES))

    def shares_of(self, dataset: str) -> list[Share]:
        return [share for share in self.shares if share.dataset == dataset]

    def source_of(self, dataset: str, rows: range) -> Source:
        """Consecutive rows of one share."""
        return next(x.of_rows(rows).source for x in self.shares_of(dataset) if rows.start in x.rows)

    def parts_of(self, dataset: str) -> list[Share]:
        return [part for share in self.shares_of(dataset) for part in share.split(self.readers)]

    def scan(
        self,
        parts: Sequence[Share],
        columns: Sequence[str],
        work: Callable[[Share, Batches, Scratch], Result],
    ) -> Result | None:
        """Read these parts from their source on many threads, and merge what `work` makes of each."""
        resources, names = self.resources, list(dict.fromkeys(columns))
        limits = ReadLimits(
            memory=resources.budget.working // self.readers // 2, scratch=resources.scratch_folder
        )

        def read(part: Share) -> Batches:
            for row, batch in part.read(names, limits):
                resources.check_alive()
                yield row, batch
                self.meter.add(part.kept(batch.num_rows))

        try:
            return resources.fold(
                lambda part, scratch: work(part, read(part), scratch), parts, threads=self.readers
            )
        finally:
            resources.release_buffers()

    def set_fit(self, fit: "ShardFit | None") -> None:
        if self._fit is not None:
            self._fit.close()
        self._fit = fit

    def swap_fit(self, fit: "ShardFit") -> None:
        """For a fit that takes the present one with it."""
        self._fit = fit

    def absorb(self, other: "Shard") -> None:
        """Take over all of a shard that has answered the same requests."""
        if self._fit is not None and other._fit is not None and self.shares:
            self._fit.absorb(other._fit)
        else:
            self.set_fit(other._fit)
        self.shares += other.shares
        self.pages += other.pages
        for dataset, store in other.stores.items():
            if self.stores.setdefault(dataset, store) is not store:
                self.stores[dataset].absorb(store)

    def shed(self, excess: Mapping[str, int]) -> dict[str, list[range]]:
        """Give up whole pages from the ends of shares, at least this much of each dataset's span."""
        left, given, shares = dict(excess), {dataset: list[range]() for dataset in excess}, []
        for share in reversed(self.shares):
            span, dataset = share.span, share.dataset
            if left[dataset] <= 0:
                shares.append(share)
                continue
            starts = [page.span.start for page in self.pages if page.dataset == dataset]
            end = max([span.start, *(start for start in starts if start <= span.stop - left[dataset])])
            given[dataset].append(range(end, span.stop))
            left[dataset] -= span.stop - end
            shares += [share.part(range(span.start, end))] if end > span.start else []
        pages = [page for page in self.pages if not any(page.span.start in x for x in given[page.dataset])]
        if self.fit.keep_only(pages):
            self.shares, self.pages = shares[::-1], pages
        else:
            given = {dataset: [share.span for share in self.shares_of(dataset)] for dataset in excess}
            self.close()
        return given

    def forget(self, dataset: str) -> None:
        self.set_fit(None)
        self.shares = [share for share in self.shares if share.dataset != dataset]
        self.pages = [page for page in self.pages if page.dataset != dataset]
        if dataset in self.stores:
            self.stores.pop(dataset).close()

    def close(self) -> None:
        for dataset in {*self.stores, *(share.dataset for share in self.shares)}:
            self.forget(dataset)
        self.set_fit(None)
