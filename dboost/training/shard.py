"""One process's part of a job: its rows, their pages, and the fit that runs on them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from dboost.learning.scratch import Scratch
from dboost.training.resources import PageStore, Resources, Slot
from dboost.training.source import ReadLimits, Source

if TYPE_CHECKING:
    from dboost.training.passes import ShardFit

Result = TypeVar("Result")
Batches = Iterator[tuple[int, pa.RecordBatch]]
"""Batches of a share, each after the global number of its first row."""

TRAIN, SCORED = "train", "scored"
_LEAST_READER_BYTES = 24 * 2**20
_LEAST_SHARE_ROWS = 2048  # Fewer rows cost more to hand out than to work on.


@dataclass(frozen=True)
class Share:
    """Consecutive rows of a named dataset."""

    dataset: str
    first_row: int
    source: Source

    def split(self, parts: int, least_rows: int = 1) -> list["Share"]:
        """At most this many shares, of equal size."""
        rows = self.source.rows
        parts = max(1, min(parts, rows // least_rows))
        bounds = [rows * part // parts for part in range(parts + 1)]
        return [
            Share(self.dataset, self.first_row + start, self.source.slice(start, stop))
            for start, stop in pairwise(bounds)
            if stop > start
        ]

    def read(self, columns: Sequence[str], limits: ReadLimits) -> Batches:
        row = self.first_row
        for batch in self.source.read(columns, limits):
            yield row, batch
            row += batch.num_rows


@dataclass(frozen=True, eq=False)
class Page:
    """Consecutive rows, binned. A page never changes, so many fits can use it."""

    dataset: str
    first_row: int
    rows: int
    bins: Slot
    labels: Slot
    weights: Slot | None


class Shard:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.shares: list[Share] = []
        self.pages: list[Page] = []
        self.store: PageStore = resources.new_store()
        self.fit: ShardFit | None = None
        self.rows_read = 0
        self._counting = threading.Lock()

    def scan(
        self, dataset: str, columns: Sequence[str], work: Callable[[Share, Batches, Scratch], Result]
    ) -> Result | None:
        """Read a dataset from its source on all threads, and merge what `work` makes of each thread's part."""
        resources = self.resources
        threads = max(1, min(resources.threads, resources.budget.working // _LEAST_READER_BYTES))
        limits = ReadLimits(memory=resources.budget.working // threads // 2, scratch=resources.scratch_folder)
        names = list(dict.fromkeys(columns))
        shares = [share for share in self.shares if share.dataset == dataset]
        parts = [part for share in shares for part in share.split(threads, _LEAST_SHARE_ROWS)]
        try:
            return resources.fold(
                lambda part, scratch: work(part, self._read(part, names, limits), scratch),
                parts,
                threads=threads,
            )
        finally:
            resources.release_buffers()

    def _read(self, share: Share, columns: Sequence[str], limits: ReadLimits) -> Batches:
        for row, batch in share.read(columns, limits):
            self.resources.check_alive()
            yield row, batch
            with self._counting:
                self.rows_read += batch.num_rows

    def end_fit(self) -> None:
        if self.fit is not None:
            self.fit.close()
            self.fit = None

    def close(self) -> None:
        self.end_fit()
        self.store.close()
        self.shares, self.pages = [], []
