"""Gathering whole queries, wherever their rows lie, with an external sort by the hash of the group.

A shard owns a range of hashes. It reads the whole source and keeps those queries, so rows never travel between
workers and any other worker can take its place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import cast

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.model.values import take
from dboost.training.dataset.converters import Converter, NumberedBatch
from dboost.training.protocol.partition import NumberedBatches, Partition
from dboost.training.protocol.resources import PageArray, PageDamagedError, PageStore, Result
from dboost.training.worker.shard import Shard

_INDEX_STEP = 256


@dataclass(frozen=True, eq=False)
class _Run:
    """Records sorted by query. Every `_INDEX_STEP`-th key stays in memory, with a checksum of that step."""

    stored: PageArray
    rows: int
    index: Array
    checksums: Array

    @classmethod
    def of(cls, blocks: Sequence[Array], store: PageStore, scratch: Scratch) -> "_Run":
        order = np.argsort(np.concatenate([block["query"] for block in blocks]))
        stored = store.allocate("run", order.shape, blocks[0].dtype)
        records = stored.blank(scratch)
        np.take(_joined(blocks), order, out=_opaque(records), mode="clip")
        stored.save(records)
        return cls(stored, len(records), records["query"][::_INDEX_STEP].copy(), _checksums(records))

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


def read_queries(
    shard: Shard,
    partition: Partition,
    converter: Converter,
    spans: Sequence[range],
    sink: Callable[[range, Array, Scratch], Result],
) -> Result | None:
    """Merge `sink` over pages of whole queries. Records are in order, and gain the fields "query" and "rows"."""
    group = cast(str, partition.group)
    dtype = np.dtype([("query", "i8"), ("rows", "i8"), *converter.fields], align=True)
    run_rows = max(1024, shard.resources.budget.working // 12 // shard.readers // dtype.itemsize)

    def convert(part: Partition, batches: NumberedBatches, scratch: Scratch) -> Iterator[Array]:
        for first_row, batch in batches:
            keys = NumberedBatch(part, range(first_row, first_row + batch.num_rows), batch).groups(group)
            ours = np.flatnonzero((keys >= partition.span.start) & (keys < partition.span.stop))
            for start in range(0, len(ours), run_rows):
                rows = ours[start : start + run_rows]
                block = np.empty(len(rows), dtype)
                block["query"], block["rows"] = keys[rows], first_row + rows
                converter.convert(NumberedBatch(part, block["rows"], take(batch, rows)), block, scratch)
                yield block

    def sort(part: Partition, batches: NumberedBatches, scratch: Scratch) -> list[_Run]:
        runs, blocks = [], []
        for block in convert(part, batches, scratch):
            blocks.append(block)
            if sum(map(len, blocks)) >= run_rows:
                runs.append(_Run.of(blocks, store, scratch))
                blocks = []
        return runs + ([_Run.of(blocks, store, scratch)] if blocks else [])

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
        runs = shard.scan(partition.split(shard.readers), [*converter.columns, group], sort) or []
        return shard.resources.map_reduce(gather, spans if runs else [])
