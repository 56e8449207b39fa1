"""Holding the batches of the first pass over a source, so that the second need not decode them again.

That pays only for a remote source or a slow one, such as a compressed Zarr array. A fast one is decoded in less
time than the system takes to provide fresh memory.
"""

import time
from collections import deque
from collections.abc import Collection

import pyarrow as pa

from dboost.training.protocol.partition import NumberedBatches, Partition
from dboost.training.protocol.resources import Resources

SLOW_SECONDS_A_BYTE = 1.5e-9
_SLACK = 2  # Decoders and allocators may take this many times a batch's own size.


class HeldBatches:
    """Holds the batches of each part of one dataset, in memory that is taken from the budget for pages."""

    def __init__(self, resources: Resources, rows: int) -> None:
        """`rows` is the number that the shard has in all parts together."""
        self._resources = resources
        self._most_row_bytes = resources.free_page_bytes() / 2 / max(1, rows)
        self._parts: dict[range, tuple[set[str], deque[tuple[int, int, pa.RecordBatch]]]] = {}

    def hold(self, part: Partition, columns: Collection[str], batches: NumberedBatches) -> NumberedBatches:
        """Pass the batches on, and hold them for as long as they are slow to come and all are likely to fit."""
        complete_columns, held = self._parts[part.rows] = set(), deque()
        is_remote = any("://" in name for name in part.source.locations)
        seconds, size, asked = 0.0, 0, time.perf_counter()
        for row, batch in batches:
            own = _SLACK * batch.get_total_buffer_size()
            seconds, size = seconds + time.perf_counter() - asked, size + own
            is_slow = is_remote or _SLACK * seconds >= size * SLOW_SECONDS_A_BYTE
            fits = size <= self._most_row_bytes * (row + batch.num_rows - part.first_row)
            if part.rows in self._parts and is_slow and fits and self._resources.pin(own):
                held.append((own, row, batch))
            else:
                self._drop(part.rows)
            yield row, batch
            asked = time.perf_counter()
        complete_columns.update(columns)

    def has(self, part: Partition, columns: Collection[str]) -> bool:
        return part.rows in self._parts and self._parts[part.rows][0].issuperset(columns)

    def take(self, part: Partition) -> NumberedBatches:
        """Yield a part's batches, and let go of each."""
        _, held = self._parts[part.rows]
        while held:
            size, row, batch = held.popleft()
            self._resources.unpin(size)
            yield row, batch

    def close(self) -> None:
        for rows in list(self._parts):
            self._drop(rows)

    def _drop(self, rows: range) -> None:
        if rows in self._parts:
            self._resources.unpin(sum([size for size, _, _ in self._parts.pop(rows)[1]]))
