"""The second pass over a source: from batches of columns to pages of bins."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from dboost.kernels.binning import bin_values
from dboost.kernels.histograms import MOST_PAGE_ROWS
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Target
from dboost.training.labels import LabelReader
from dboost.training.layout import Layout
from dboost.training.shard import Batches, Page, Shard, Share

_BYTES_PER_ROW, _BYTES_PER_SCORE = 64, 40  # What a thread holds beside the bins while it works on a page.


class PageWriter:
    def __init__(self, shard: Shard, layout: Layout, target: Target, outputs: int) -> None:
        self._store, self._layout, self._target = shard.store, layout, target
        resources = shard.resources
        row_bytes = len(layout) + _BYTES_PER_ROW + _BYTES_PER_SCORE * outputs
        affordable = resources.budget.working // 3 // resources.threads // row_bytes
        self._page_rows = min(MOST_PAGE_ROWS, max(256, affordable))
        self._thresholds = np.full((len(layout), 256), np.inf)
        for padded, feature in zip(self._thresholds, layout.features, strict=True):
            padded[: len(feature.thresholds)] = feature.thresholds

    def write(self, share: Share, batches: Batches, scratch: Scratch) -> list[Page]:
        rows, reader = share.source.rows, LabelReader(self._target, share)
        count = -(-rows // self._page_rows)
        bounds = [share.first_row + rows * index // count for index in range(count + 1)]
        pages = [self._allocate(share.dataset, start, stop - start) for start, stop in pairwise(bounds)]
        parts = _cut(batches, bounds[1:])
        for page in pages:
            self._fill(page, parts, reader, scratch)
        next(parts, None)  # Lets the reader count its last batch and close its files.
        return pages

    def _allocate(self, dataset: str, first_row: int, rows: int) -> Page:
        allocate, layout = self._store.allocate, self._layout
        bins = allocate("bins", (layout.tiles, rows, layout.width), np.uint8)
        weights = None if self._target.weight is None else allocate("weights", (rows,), np.float64)
        return Page(dataset, first_row, rows, bins, allocate("labels", (rows,), np.float64), weights)

    def _fill(self, page: Page, parts: Batches, reader: LabelReader, scratch: Scratch) -> None:
        sides = [(page.labels, reader.labels)] + ([(page.weights, reader.weights)] if page.weights else [])
        bins, arrays = page.bins.blank(scratch), [slot.blank(scratch) for slot, _ in sides]
        bins[-1, :, len(self._layout) - (self._layout.tiles - 1) * self._layout.width :] = 0
        done = 0
        while done < page.rows:
            first_row, batch = next(parts)
            for array, (_, read) in zip(arrays, sides, strict=True):
                array[done : done + batch.num_rows] = read(first_row, batch)
            self._bin(batch, bins, done, scratch)
            done += batch.num_rows
        page.bins.save(bins)
        for array, (slot, _) in zip(arrays, sides, strict=True):
            slot.save(array)

    def _bin(self, batch: pa.RecordBatch, bins: Array, first_row: int, scratch: Scratch) -> None:
        numbers = scratch.array("numbers", (batch.num_rows,))
        for index, feature in enumerate(self._layout.features):
            feature.encoding.encode(batch, numbers)
            tile, column = divmod(index, self._layout.width)
            bin_values(numbers, self._thresholds[index], bins[tile], first_row, column)


def _cut(batches: Batches, stops: list[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Slice the batches so that none reaches across one of these ascending row numbers."""
    remaining = iter(stops)
    stop = next(remaining)
    for first_row, batch in batches:
        while batch.num_rows:
            if first_row == stop:
                stop = next(remaining)
            part, batch = batch.slice(0, stop - first_row), batch.slice(min(stop - first_row, batch.num_rows))
            yield first_row, part
            first_row += part.num_rows
