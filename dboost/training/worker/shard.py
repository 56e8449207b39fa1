"""One process's part of a job: its rows, their pages, and the fit that runs on them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import LEAST_PART_ROWS, TRAIN, NumberedBatches, Partition, SortedRows
from dboost.training.protocol.requests import Reply, Request
from dboost.training.protocol.resources import Resources, Result
from dboost.training.protocol.source import ReadLimits, Source
from dboost.training.worker.fit import PageSet, ShardFit
from dboost.training.worker.held_batches import HeldBatches

_LEAST_READER_BYTES = 24 * 2**20
_FEW_READERS = 4
_LEAST_THREAD_COLUMNS = 24  # Each thread reads the footers too, so it needs many columns.


@dataclass(frozen=True)
class Scan(Generic[Result]):
    """Some rows and columns for one thread to read, and what to make of them."""

    part: Partition
    columns: Sequence[str]
    work: Callable[[Partition, NumberedBatches, Scratch], Result]
    is_counted: bool = True
    """Whether the rows count as progress. If several scans read the same rows, only one counts them."""

    def read(self, limits: ReadLimits) -> NumberedBatches:
        return self.part.read(list(dict.fromkeys(self.columns)), limits)


_Reader = Callable[[Scan[Any], ReadLimits], NumberedBatches]


def _read_and_hold(held: HeldBatches, scan: Scan[Any], limits: ReadLimits) -> NumberedBatches:
    return held.hold(scan.part, scan.columns, scan.read(limits))


def _take_or_read(held: HeldBatches | None, scan: Scan[Any], limits: ReadLimits) -> NumberedBatches:
    return held.take(scan.part) if held and held.has(scan.part, scan.columns) else scan.read(limits)


class Shard:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.partitions: list[Partition] = []
        self.page_sets: dict[str, PageSet] = {}
        self.offers = ExitStack()
        """This holds what the shard has sorted for other workers to fetch."""
        self.sorted_rows: Mapping[str, Sequence[SortedRows]] = {}
        """By dataset, where this shard can fetch the rows of its queries for the next request."""
        self._fit: ShardFit | None = None
        self._held: dict[str, HeldBatches] = {}

    @property
    def fit(self) -> ShardFit:
        assert self._fit is not None
        return self._fit

    def set_fit(self, fit: ShardFit | None) -> None:
        if self._fit is not None:
            self._fit.close()
        self._fit = fit

    @property
    def readers(self) -> int:
        """The number of threads among which to divide the rows of a source.

        Threads that share a row group each decode it from its start, so only a few are worth their memory.
        """
        useful = max(_FEW_READERS, sum(partition.source.row_groups for partition in self.partitions))
        return min(useful, self.affordable_readers)

    @property
    def affordable_readers(self) -> int:
        return max(1, min(self.resources.threads, self.resources.budget.working // _LEAST_READER_BYTES))

    def column_readers(self, dataset: str, columns: int) -> int:
        """Return the number of threads among which to divide these many columns, or 0 if rows divide better.

        Columns suit a few row groups, unless some are decoded together, as the elements of a list are.
        """
        sources = [partition.source for partition in self.partitions_of(dataset)]
        threads = min(self.affordable_readers, columns // _LEAST_THREAD_COLUMNS)
        if threads < max(2, self.readers) or sum(x.row_groups for x in sources) > self.affordable_readers:
            return 0
        is_unfit = any(
            x.rows < LEAST_PART_ROWS or any(column.parent for column in x.columns) for x in sources
        )
        return 0 if is_unfit or dataset in self._held else threads

    def partitions_of(self, dataset: str) -> list[Partition]:
        return [partition for partition in self.partitions if partition.dataset == dataset]

    def source_of(self, dataset: str, rows: range) -> Source:
        """Return the source of these consecutive rows, which must lie in one partition."""
        return next(x.of_rows(rows).source for x in self.partitions_of(dataset) if rows.start in x.rows)

    def parts_of(self, dataset: str) -> list[Partition]:
        """This shard's share of a dataset's rows, cut so that each reading thread has a part of each partition."""
        return [part for x in self.partitions_of(dataset) for part in x.share_of_rows().split(self.readers)]

    def over_training_pages(self, work: Callable[[Page, Scratch], Result]) -> Result | None:
        """Merge what `work` makes of each page of the training dataset. This needs no fit."""
        return self.resources.map_reduce(work, self.page_sets[TRAIN].pages)

    def scan(
        self,
        parts: Sequence[Partition],
        columns: Sequence[str],
        work: Callable[[Partition, NumberedBatches, Scratch], Result],
        will_read_again: bool = False,
    ) -> Result | None:
        """Read these parts of one dataset on many threads, and merge what `work` makes of each."""
        if not parts:
            return None
        dataset, scans = parts[0].dataset, [Scan(part, columns, work) for part in parts]
        if will_read_again and parts[0].group is None:
            self._let_go(dataset)
            held = self._held[dataset] = HeldBatches(self.resources, sum([len(x.rows) for x in parts]))
            return self.run_scans(scans, self.readers, partial(_read_and_hold, held))
        try:
            return self.run_scans(scans, self.readers, partial(_take_or_read, self._held.get(dataset)))
        finally:
            self._let_go(dataset)

    def _let_go(self, dataset: str) -> None:
        if dataset in self._held:
            self._held.pop(dataset).close()

    def run_scans(
        self, scans: Sequence[Scan[Result]], threads: int, batches_of: _Reader = Scan.read
    ) -> Result | None:
        resources = self.resources
        limits = ReadLimits(memory=resources.budget.working // threads // 2, scratch=resources.scratch_folder)

        def read(scan: Scan[Result]) -> NumberedBatches:
            for row, batch in batches_of(scan, limits):
                resources.check_alive()
                yield row, batch
                resources.count_read(scan.part.own_rows(batch.num_rows) if scan.is_counted else 0)

        try:
            return resources.map_reduce(
                lambda scan, scratch: scan.work(scan.part, read(scan), scratch), scans, threads=threads
            )
        finally:
            resources.release_buffers()

    def add_rows(
        self, partitions: Sequence[Partition], journal: Sequence[Request[Any]], request: Request[Reply]
    ) -> Reply | None:
        """Take over these rows by replaying the journal on them. Returns their reply to `request`."""
        rebuilt = Shard(self.resources)
        rebuilt.partitions += partitions
        try:
            for earlier in journal:
                earlier.answer(rebuilt)
            reply = request.answer(rebuilt)
        except BaseException:
            rebuilt.close()
            raise
        # On a cluster the first pass always runs here, and the second needs the batches that it has held.
        for dataset, held in rebuilt._held.items():
            if self._held.setdefault(dataset, held) is not held:
                held.close()
        if self._fit and rebuilt._fit and self.partitions:
            self._fit.absorb(rebuilt._fit)
        else:
            self.set_fit(rebuilt._fit)
        self.partitions += rebuilt.partitions
        self.offers.push(rebuilt.offers)
        for dataset, added in rebuilt.page_sets.items():
            if (own := self.page_sets.setdefault(dataset, added)) is not added:
                own.pages.extend(added.pages)
                own.store.absorb(added.store)
        return reply

    def remove_rows(self, excess: Mapping[str, int]) -> dict[str, list[range]]:
        """Give up whole pages from the ends of partitions, at least `excess` of each dataset, and say which."""
        if self.fit.set_aside:  # A page of a sample has rows of many others, so all of them must go.
            given = {name: [partition.span for partition in self.partitions_of(name)] for name in excess}
            self.close()
            return given
        left, given, remaining = dict(excess), {dataset: [] for dataset in excess}, []
        for partition in reversed(self.partitions):
            span, dataset = partition.span, partition.dataset
            if left[dataset] <= 0:
                remaining.append(partition)
                continue
            pages, backend = self.page_sets[dataset].pages, self.fit.backends.get(dataset)
            starts = [page.span.start for page in pages if page.span.start <= span.stop - left[dataset]]
            end = max([span.start, *starts])
            given[dataset].append(range(end, span.stop))
            left[dataset] -= span.stop - end
            remaining += [partition.part(range(span.start, end))] if end > span.start else []
            pages[:] = [page for page in pages if page.span.start not in given[dataset][-1]]
            if backend:  # A fit has none for a validation set that it does not score.
                backend.states = [x for x in backend.states if x.page.span.start not in given[dataset][-1]]
        self.partitions = remaining[::-1]
        return given

    def drop(self, dataset: str) -> None:
        self.set_fit(None)
        self._let_go(dataset)
        self.partitions = [partition for partition in self.partitions if partition.dataset != dataset]
        if dataset in self.page_sets:
            self.page_sets.pop(dataset).store.close()

    def close(self) -> None:
        for dataset in [*self.page_sets, *self._held]:
            self.drop(dataset)
        self.set_fit(None)
        self.offers.close()
        self.partitions, self.sorted_rows = [], {}
