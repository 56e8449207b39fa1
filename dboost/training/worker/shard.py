"""One process's part of a job: its rows, their pages, and the fit that runs on them."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import NumberedBatches, Partition
from dboost.training.protocol.resources import PageStore, Resources
from dboost.training.protocol.source import ReadLimits, Source
from dboost.training.worker.fit import ShardFit

Result = TypeVar("Result")
_LEAST_READER_BYTES = 24 * 2**20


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
        self.shares: list[Partition] = []
        self.pages: list[Page] = []
        self.stores: dict[str, PageStore] = {}
        self._fit: ShardFit | None = None

    @property
    def fit(self) -> ShardFit:
        assert self._fit is not None
        return self._fit

    @property
    def readers(self) -> int:
        """How many threads can afford to read at once."""
        return max(1, min(self.resources.threads, self.resources.budget.working // _LEAST_READER_BYTES))

    def shares_of(self, dataset: str) -> list[Partition]:
        return [share for share in self.shares if share.dataset == dataset]

    def source_of(self, dataset: str, rows: range) -> Source:
        """Consecutive rows of one share."""
        return next(x.of_rows(rows).source for x in self.shares_of(dataset) if rows.start in x.rows)

    def parts_of(self, dataset: str) -> list[Partition]:
        return [part for share in self.shares_of(dataset) for part in share.split(self.readers)]

    def scan(
        self,
        parts: Sequence[Partition],
        columns: Sequence[str],
        work: Callable[[Partition, NumberedBatches, Scratch], Result],
    ) -> Result | None:
        """Read these parts from their source on many threads, and merge what `work` makes of each."""
        resources, names = self.resources, list(dict.fromkeys(columns))
        limits = ReadLimits(
            memory=resources.budget.working // self.readers // 2, scratch=resources.scratch_folder
        )

        def read(part: Partition) -> NumberedBatches:
            for row, batch in part.read(names, limits):
                resources.check_alive()
                yield row, batch
                self.meter.add(part.kept(batch.num_rows))

        try:
            return resources.map_reduce(
                lambda part, scratch: work(part, read(part), scratch), parts, threads=self.readers
            )
        finally:
            resources.release_buffers()

    def set_fit(self, fit: ShardFit | None) -> None:
        if self._fit is not None:
            self._fit.close()
        self._fit = fit

    def swap_fit(self, fit: ShardFit) -> None:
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
