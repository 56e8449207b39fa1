"""From a source's batches to one array of records for each page."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.training.dataset.converters import Converter, NumberedBatch
from dboost.training.dataset.query_sort import read_queries
from dboost.training.protocol.partition import LEAST_PART_ROWS, NumberedBatches, Partition, cut
from dboost.training.protocol.resources import Result
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.row_state import PageState
from dboost.training.worker.shard import Shard

_BYTES_PER_ROW, _BYTES_PER_SCORE = 64, 40  # What a thread holds beside the bins while it works on a page.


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
        self, outputs: int, sink: Callable[[range, Array, Scratch], Result], sink_bytes: int = 0
    ) -> Result | None:
        """Merge ``sink(span, records, scratch)`` over pages that fit the budget, with `sink_bytes` more a row."""
        resources = self.shard.resources
        record_bytes = np.dtype(self.converter.fields).itemsize + sink_bytes
        row_bytes = 2 * record_bytes + _BYTES_PER_ROW + _BYTES_PER_SCORE * outputs
        affordable = resources.budget.working // 3 // resources.threads // row_bytes
        page_rows = min(MOST_PAGE_ROWS, max(256, affordable))

        def spans_of(partition: Partition) -> list[range]:
            # A page of queries has room to spare, because its size is only known on average.
            rows = partition.expected_rows if partition.group is None else partition.expected_rows * 5 // 4
            threads = max(1, min(resources.threads, rows // LEAST_PART_ROWS))
            pages = max(1, -(-rows // (page_rows * threads))) * threads
            if partition.group is not None or not rows:
                return cut(partition.span, pages)
            # No page crosses from one reader's part to the next, or both would decode a row group of that.
            parts = [part.span for part in partition.split(self.shard.readers)]
            return [
                span for part in parts for span in cut(part, _pages_of(len(part), rows, pages, page_rows))
            ]

        return self.into_spans(spans_of, sink)

    def into_spans(
        self, spans_of: Callable[[Partition], list[range]], sink: Callable[[range, Array, Scratch], Result]
    ) -> Result | None:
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
            for span, records in self._fill(part, spans_by_start[part.first_row], batches, scratch):
                result = merge(result, sink(span, records, scratch))
            return result

        return merge(total, self.shard.scan(parts, self.converter.columns, work))

    def _fill(
        self, part: Partition, spans: Sequence[range], batches: NumberedBatches, scratch: Scratch
    ) -> Iterator[tuple[range, Array]]:
        remaining, dtype = iter(spans), np.dtype(self.converter.fields, align=True)
        span = range(0)
        for row, batch in batches:
            while batch.num_rows:
                span = span if row in span else next(remaining)
                records = scratch.array("records", (len(span),), dtype)
                count = min(span.stop - row, batch.num_rows)
                rows = NumberedBatch(part, range(row, row + count), batch.slice(0, count))
                self.converter.convert(rows, records[row - span.start :][:count], scratch)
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
