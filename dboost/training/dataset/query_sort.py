"""Gathering whole queries, wherever their rows lie, with an external sort by the hash of the group.

A shard owns a range of hashes. So that the source is read only once in all, each shard first converts and sorts its
share of the rows, and then fetches its own queries from all the others. Where it cannot, because a worker was lost
or the request is being replayed, it reads those rows itself and keeps its own queries. So any worker can take
another's place.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.model.values import take
from dboost.training.dataset.converters import Converter, NumberedBatch, binning_with, unseen_by
from dboost.training.protocol.partition import ALL_QUERIES, NumberedBatches, Partition, SortedRows, cut
from dboost.training.protocol.requests import Request, Shards, not_replayed
from dboost.training.protocol.resources import Offer, PageArray, PageDamagedError, PageStore, Result
from dboost.training.worker.backends import block_binner
from dboost.training.worker.shard import Shard

_INDEX_STEP = 256


@dataclass(frozen=True, eq=False)
class _Run:
    """Records sorted by query. Every `_INDEX_STEP`-th key stays in memory, with a checksum of that step."""

    stored: PageArray
    rows: int
    index: Array
    checksums: Array
    source_rows: range
    """The records come from these rows of the dataset."""

    @classmethod
    def of(cls, blocks: Sequence[Array], store: PageStore, scratch: Scratch) -> "_Run":
        order = np.argsort(np.concatenate([block["query"] for block in blocks]))
        stored = store.allocate("run", order.shape, blocks[0].dtype)
        records = stored.blank(scratch)
        np.take(_joined(blocks), order, out=_opaque(records), mode="clip")
        stored.save(records)
        numbers = range(int(records["rows"].min()), int(records["rows"].max()) + 1)
        return cls(stored, len(records), records["query"][::_INDEX_STEP].copy(), _checksums(records), numbers)

    def bounds(self, span: range) -> tuple[int, int]:
        """Return the start and stop of some rows that include all the rows of these queries."""
        first, stop = np.searchsorted(self.index, [span.start, span.stop]).tolist()
        return max(0, first - 1) * _INDEX_STEP, min(self.rows, stop * _INDEX_STEP)

    def records(self, span: range) -> Array:
        start, stop = self.bounds(span)
        records, first = self.stored.part(start, stop), start // _INDEX_STEP
        if not np.array_equal(found := _checksums(records), self.checksums[first : first + len(found)]):
            raise PageDamagedError("found a damaged page of sorted queries")
        return records[slice(*np.searchsorted(records["query"], [span.start, span.stop]))]


def _checksums(records: Array) -> Array:
    """Sum the 64-bit words of each step. The store's own checksums cover only arrays that are read whole."""
    words = records.view(np.uint64)
    return np.add.reduceat(words, np.arange(0, len(words), _INDEX_STEP * records.itemsize // 8))


def _opaque(records: Array) -> Array:
    """View records as plain bytes, which NumPy copies much faster than it copies fields."""
    return records.view(f"V{records.itemsize}")


def _joined(blocks: Sequence[Array]) -> Array:
    return np.concatenate([_opaque(block) for block in blocks])


@dataclass(frozen=True)
class _Sorter:
    """Makes the runs that hold the records of a partition's queries."""

    shard: Shard
    partition: Partition
    converter: Converter
    store: PageStore

    @cached_property
    def dtype(self) -> np.dtype[np.void]:
        return np.dtype([("query", "i8"), ("rows", "i8"), *self.converter.fields], align=True)

    @cached_property
    def _run_rows(self) -> int:
        return max(
            1024, self.shard.resources.budget.working // 12 // self.shard.readers // self.dtype.itemsize
        )

    def read(self, spans: Iterable[range]) -> list[_Run]:
        """Read these rows from the source."""
        parts = [part for rows in spans for part in self.partition.of_rows(rows).split(self.shard.readers)]
        columns = [*self.converter.columns, cast(str, self.partition.group)]

        def sort(part: Partition, batches: NumberedBatches, scratch: Scratch) -> list[_Run]:
            return self._runs_of(self._convert(part, batches, scratch), scratch)

        return self.shard.scan(parts, columns, sort) or []

    def fetch(self, offered: Sequence[SortedRows]) -> list[_Run]:
        """Fetch the records from the workers that have sorted them, and read the rows of any that is lost."""
        resources, span = self.shard.resources, self.partition.span
        lost, missed = set[Offer](), list[range]()

        def blocks(some: Sequence[SortedRows]) -> Iterator[Array]:
            for one in some:
                resources.check_alive()
                if one.offer in lost or (found := one.offer(one.rows.start, span)) is None:
                    lost.add(one.offer)
                    missed.append(one.rows)
                elif len(found):
                    yield found.view(self.dtype)

        # Each shard begins at another worker, so that they do not all ask the same one at once.
        first = len(offered) * span.start // len(ALL_QUERIES)
        turns = [*offered[first:], *offered[:first]]
        shares = [turns[x.start : x.stop] for x in cut(range(len(turns)), self.shard.readers)]
        runs = resources.map_reduce(lambda some, scratch: self._runs_of(blocks(some), scratch), shares)
        return (runs or []) + self.read(_without_seams(missed))

    def _convert(self, part: Partition, batches: NumberedBatches, scratch: Scratch) -> Iterator[Array]:
        for first_row, batch in batches:
            numbered = NumberedBatch(part, range(first_row, first_row + batch.num_rows), batch)
            keys = numbered.groups(cast(str, part.group))
            ours = np.flatnonzero((keys >= part.span.start) & (keys < part.span.stop))
            for start in range(0, len(ours), self._run_rows):
                rows = ours[start : start + self._run_rows]
                block = np.empty(len(rows), self.dtype)
                block["query"], block["rows"] = keys[rows], first_row + rows
                own = batch.slice(start, len(rows)) if len(ours) == batch.num_rows else take(batch, rows)
                self.converter.convert(NumberedBatch(part, block["rows"], own), block, scratch)
                yield block

    def _runs_of(self, blocks: Iterable[Array], scratch: Scratch) -> list[_Run]:
        runs, pending = [], []
        for block in blocks:
            pending.append(block)
            if sum(map(len, pending)) >= self._run_rows:
                runs.append(_Run.of(pending, self.store, scratch))
                pending = []
        return runs + ([_Run.of(pending, self.store, scratch)] if pending else [])


def _without_seams(spans: Iterable[range]) -> list[range]:
    """Join adjacent spans of rows, because each has a cost to start reading."""
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and joined[-1].stop == span.start:
            joined[-1] = range(joined[-1].start, span.stop)
        else:
            joined.append(span)
    return joined


_Offered = dict[str, list[SortedRows]]


@dataclass(frozen=True)
class SortRows(Request[tuple[_Offered, Counter[str]]], replay=not_replayed):
    """Has each shard sort a share of the rows, as large as its share of the queries, for all shards to fetch.

    The reply says where the sorted rows are, and counts the unknown categories in them.
    """

    converter: Converter
    dataset: str | None
    """None stands for every dataset."""

    def answer(self, shard: Shard) -> tuple[_Offered, Counter[str]]:
        offered: _Offered = {}
        for partition in shard.partitions:
            if partition.queries != ALL_QUERIES and self.dataset in (None, partition.dataset):
                offered.setdefault(partition.dataset, []).extend(self._offer(shard, partition))
        return offered, unseen_by(self.converter)

    def _offer(self, shard: Shard, partition: Partition) -> list[SortedRows]:
        resources, share = shard.resources, partition.share_of_rows()
        # In memory, these records would take the room of the pages that are made from them.
        store = shard.offers.enter_context(closing(resources.new_store(on_disk=True)))
        converter = binning_with(self.converter, block_binner(resources))
        sorter = _Sorter(shard, share, converter, store)
        runs = {run.source_rows.start: run for run in sorter.read([share.rows])}
        offering = resources.offering(lambda first_row, span: runs[first_row].records(span).view(np.uint8))
        offer = shard.offers.enter_context(offering)
        return [SortedRows(run.source_rows, offer) for run in runs.values()]


@dataclass(frozen=True)
class UseSortedRows(Request[None], replay=not_replayed):
    offered: Mapping[str, Sequence[SortedRows]]

    def answer(self, shard: Shard) -> None:
        shard.sorted_rows = self.offered


@dataclass(frozen=True)
class DropSortedRows(Request[None], replay=not_replayed):
    def answer(self, shard: Shard) -> None:
        shard.sorted_rows = {}
        shard.offers.close()


@contextmanager
def exchanging_queries(
    shards: Shards, converter: Converter, dataset: str | None = None
) -> Iterator[Counter[str] | None]:
    """Let the shards share the reading for one request, which must read its queries with this same converter.

    This yields the counts of unknown categories in all rows, or None if the shards have no queries to exchange.
    """
    offered, unseen = shards.ask(SortRows(converter, dataset))
    if not offered:
        yield None
        return
    by_row = {name: sorted(own, key=lambda some: some.rows.start) for name, own in offered.items()}
    shards.ask(UseSortedRows(by_row))
    yield unseen
    shards.ask(DropSortedRows())  # This needs no `finally`, because a failure empties all the shards.


def read_queries(
    shard: Shard,
    partition: Partition,
    converter: Converter,
    spans: Sequence[range],
    sink: Callable[[range, Array, Scratch], Result],
) -> Result | None:
    """Merge `sink` over pages of whole queries. Records are in order, and gain the fields "query" and "rows"."""
    group, offered = partition.group, shard.sorted_rows.get(partition.dataset)

    def gather(span: range, scratch: Scratch) -> Result | None:
        bounds = [run.bounds(span) for run in runs]
        at_least = sum(max(0, stop - start - 2 * _INDEX_STEP) for start, stop in bounds)
        if at_least <= MOST_PAGE_ROWS:
            records = _joined([run.records(span) for run in runs]).view(dtype)
            if len(records) <= MOST_PAGE_ROWS:
                order = np.lexsort((records["rows"], records["query"]))
                return sink(span, _opaque(records).take(order).view(dtype), scratch) if len(order) else None
        if len(span) == 1:
            raise DataError(
                f"A query of column {group!r} has more than {MOST_PAGE_ROWS:,} rows, which is the limit."
            )
        return merge(gather(span[: len(span) // 2], scratch), gather(span[len(span) // 2 :], scratch))

    with closing(shard.resources.new_store()) as store:
        sorter = _Sorter(shard, partition, converter, store)
        dtype, runs = sorter.dtype, sorter.fetch(offered) if offered else sorter.read([partition.rows])
        return shard.resources.map_reduce(gather, spans if runs else [])
