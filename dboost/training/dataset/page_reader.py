"""From a source's batches to one array of records for each page."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.training.dataset.converters import Converter, NumberedBatch, in_blocks
from dboost.training.dataset.query_sort import read_queries
from dboost.training.protocol.partition import LEAST_PART_ROWS, NumberedBatches, Partition, cut
from dboost.training.protocol.resources import Result
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.row_state import PageState
from dboost.training.worker.shard import Scan, Shard

_BYTES_PER_ROW, _BYTES_PER_SCORE = 64, 40  # What a thread holds beside the bins while it works on a page.
_LEAST_PAGE_ROWS = 64
_BLOCK_COLUMNS = 64  # A row's bins of this many columns fill one cache line.

_Spans = Callable[[Partition], list[range]]
_Targets = Iterator[tuple[range, Array]]


def _pages_of(part_rows: int, rows: int, pages: int, page_rows: int) -> int:
    """Return a part's share of the pages, and at least enough for its rows."""
    return max(round(pages * part_rows / rows), -(-part_rows // page_rows))


@dataclass(frozen=True)
class PageReader:
    """Reads a shard's part of a dataset once, and hands each page's converted rows to a function."""

    shard: Shard
    dataset: str
    converter: Converter

    def into_new_pages(
        self,
        outputs: int,
        sink: Callable[[range, Array, Scratch], Result],
        sink_bytes: int = 0,
        most_rows: int = MOST_PAGE_ROWS,
    ) -> Result | None:
        """Merge ``sink(span, records, scratch)`` over pages that fit the budget, with `sink_bytes` more a row."""
        resources = self.shard.resources
        record_bytes = np.dtype(self.converter.fields).itemsize + sink_bytes
        row_bytes = 2 * record_bytes + _BYTES_PER_ROW + _BYTES_PER_SCORE * outputs
        affordable = resources.budget.working // 3 // resources.threads // row_bytes
        page_rows = max(_LEAST_PAGE_ROWS, min(most_rows, affordable))

        def page_count(rows: int) -> int:
            threads = max(1, min(resources.threads, rows // LEAST_PART_ROWS))
            return max(1, -(-rows // (page_rows * threads))) * threads

        def spans_of(partition: Partition) -> list[range]:
            if partition.group is not None:
                # A page of queries has room to spare, because its size is only known on average.
                return cut(partition.span, page_count(partition.expected_rows * 5 // 4))
            rows = len(partition.rows)
            # No page crosses from one reader's part to the next, or both readers would decode the same row group.
            return [
                span
                for part in partition.split(self.shard.readers)
                for span in cut(part.span, _pages_of(len(part.span), rows, page_count(rows), page_rows))
            ]

        return self.into_spans(spans_of, sink)

    def into_spans(self, spans_of: _Spans, sink: Callable[[range, Array, Scratch], Result]) -> Result | None:
        """Merge ``sink(span, records, scratch)`` over the given spans of each partition."""
        total, parts, spans_by_start = None, [], {}
        for partition in self.shard.partitions_of(self.dataset):
            spans = sorted(spans_of(partition), key=lambda span: span.start)
            if partition.group is not None:
                total = merge(total, read_queries(self.shard, partition, self.converter, spans, sink))
                continue
            starts = [span.start for span in spans]
            firsts = {bisect_left(starts, part.first_row) for part in partition.split(self.shard.readers)}
            for first, stop in pairwise(sorted({*firsts, len(spans)})):
                run = spans[first:stop]
                parts.append(partition.of_rows(range(run[0].start, run[-1].stop)))
                spans_by_start[run[0].start] = run

        def work(part: Partition, batches: NumberedBatches, scratch: Scratch) -> Result | None:
            result = None
            spans, dtype = spans_by_start[part.first_row], self._dtype
            pages = ((span, scratch.array("records", (len(span),), dtype)) for span in spans)
            for span, records in _fill(self.converter, part, batches, pages, scratch):
                result = merge(result, sink(span, records, scratch))
            return result

        if threads := self._column_readers(parts):
            return merge(total, self._by_columns(parts, spans_by_start, threads, sink))
        return merge(total, self.shard.scan(parts, self.converter.columns, work))

    def _column_readers(self, parts: Sequence[Partition]) -> int:
        """Return how many threads divide the columns. That takes room for the records of all rows at once."""
        size = self._dtype.itemsize * sum([len(part.rows) for part in parts])
        fits = 0 < size <= self.shard.resources.budget.working // 3
        return self.shard.column_readers(self.dataset, len(self.converter.columns)) if fits else 0

    def _by_columns(
        self,
        parts: Sequence[Partition],
        spans_by_start: Mapping[int, Sequence[range]],
        threads: int,
        sink: Callable[[range, Array, Scratch], Result],
    ) -> Result | None:
        """Convert each block of each part's columns by itself, so that threads outnumber the row groups."""
        records = {part.first_row: np.empty(len(part.rows), self._dtype) for part in parts}

        def convert(block: Converter, part: Partition, batches: NumberedBatches, scratch: Scratch) -> None:
            deque(_fill(block, part, batches, iter([(part.rows, records[part.first_row])]), scratch), 0)

        blocks = enumerate(in_blocks(self.converter, _BLOCK_COLUMNS))
        scans = [
            Scan(x, block.columns, partial(convert, block), i == 0) for i, block in blocks for x in parts
        ]
        self.shard.run_scans(scans, threads)
        pages = [
            (x, own[x.start - first :][: len(x)])
            for first, own in records.items()
            for x in spans_by_start[first]
        ]
        return self.shard.resources.map_reduce(lambda page, scratch: sink(*page, scratch), pages)

    @property
    def _dtype(self) -> np.dtype[np.void]:
        return np.dtype(self.converter.fields, align=True)


def _fill(
    converter: Converter, part: Partition, batches: NumberedBatches, targets: _Targets, scratch: Scratch
) -> _Targets:
    """Convert a part's batches into the records of consecutive spans, and yield each span once it is full."""
    span = range(0)
    for row, batch in batches:
        while batch.num_rows:
            if row not in span:
                span, records = next(targets)
            count = min(span.stop - row, batch.num_rows)
            rows = NumberedBatch(part, range(row, row + count), batch.slice(0, count))
            converter.convert(rows, records[row - span.start :][:count], scratch)
            row, batch = row + count, batch.slice(count)
            if row == span.stop:
                yield span, records


def read_again(
    shard: Shard,
    backend: PageBackend,
    converter: Converter,
    work: Callable[[PageState, Array, Scratch], None],
) -> None:
    """Read a dataset's source once more, and call `work` with each page's state and the records of its rows."""
    states = {state.page.span: state for state in backend.states}
    PageReader(shard, backend.dataset, converter).into_spans(
        lambda partition: [span for span in states if span.start in partition.span],
        lambda span, records, scratch: work(states[span], records, scratch),
    )
