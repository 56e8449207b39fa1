"""Routing and filling on dense pages.

A dense page's bins have shape (tiles, rows, width): feature f is column f % width of tile f // width. A page may
also have them as `columns`, of shape (features, rows), from which routing reads far less memory. Rows are added
to the packed cells that `cells` describes, which are flushed into wide ones before they can overflow.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import COARSE_ROWS, PACKED_ROWS, add_packed
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.pages import MOST_PAGE_ROWS, PageRecord, grad_hess_of
from dboost.kernels.routing import LOOKAHEAD, is_right
from dboost.kernels.strips import FEATURE_STRIDE, STRIP, add_strip
from dboost.kernels.views import array_at

_BLOCK_ROWS = 4096  # The bins of this many rows stay in the second-level cache from one strip to the next.
_TRANSPOSED_ROWS = 512


class Cells(NamedTuple):
    """One thread's histograms, each in a *slot*."""

    packed: Array
    """Shape (slots, tiles * width, FEATURE_STRIDE), with one more axis if a cell has two words."""
    rows: Array
    """How many rows each slot's packed cells hold."""
    flushed: Array
    """Whether each slot's wide cells are in use. Until then they may hold anything."""
    wide: Array
    """Shape (slots, all bins, 3)."""
    offsets: Array
    """Feature f has the bins from ``offsets[f]`` to ``offsets[f + 1]``."""
    hessians: Array
    """Usually empty. If it is zeros of shape (rows, 2), the second half of the slots sum hessians as gradients."""


class DenseForm(NamedTuple):
    """The form of dense pages, as `dboost.kernels.passes` takes it."""

    tiles: int
    width: int

    def mark_right(
        self, page: PageRecord, rows: Array, count: int, feature: int, goes_right: Array, marks: Array
    ) -> None:
        tile, position = divmod(feature, self.width)
        if page.columns:
            _mark(page.columns + feature * page.rows, 1, rows, count, goes_right, marks)
        else:
            _mark(
                page.bins + tile * page.rows * self.width + position,
                self.width,
                rows,
                count,
                goes_right,
                marks,
            )

    def add_rows(self, page: PageRecord, output: int, rows: Array, count: int, slot: int, fill: Any) -> None:
        bins, cells = array_at(page.bins, (self.tiles, page.rows, self.width), np.uint8), fill.cells
        grad_hess, (gradient_scale, hessian_scale) = grad_hess_of(page)[output], fill.scales
        if len(cells.hessians):
            for row in rows[:count]:
                cells.hessians[row, 0] = grad_hess[row, 1]
            _add_run(
                cells, slot + len(cells.rows) // 2, bins, cells.hessians, rows, count, (hessian_scale, 0.0)
            )
            hessian_scale = 0.0
        _add_run(cells, slot, bins, grad_hess, rows, count, (gradient_scale, hessian_scale))


@inline
def _mark(address: int, stride: int, rows: Array, count: int, goes_right: Array, marks: Array) -> None:
    """Do the work of `mark_right` for a feature whose bins lie `stride` bytes apart, from `address` on."""
    column, step = array_at(address, (MOST_PAGE_ROWS * stride,), np.uint8), np.uint64(stride)
    for group in range((count + 7) // 8):
        first, mark = np.uint64(8 * group), np.uint64(0)
        for i in range(8):
            if stride > 1 or i % 4 == 0:
                prefetch(column, rows[first + np.uint64(i + LOOKAHEAD)] * step)
            mark |= is_right(goes_right, np.uint64(column[rows[first + np.uint64(i)] * step])) << np.uint64(i)
        marks[group] = mark


@kernel
def transpose(tile: Array, columns: Array) -> None:
    """Copy bins of shape (rows, features) to `columns`, of shape (features, rows)."""
    for start in range(0, len(tile), _TRANSPOSED_ROWS):
        block = tile[start : start + _TRANSPOSED_ROWS]
        for feature in range(len(columns)):
            column = columns[feature, start:]
            for row in range(len(block)):
                column[row] = block[row, feature]


@helper
def _add_run(
    cells: Cells,
    slot: int,
    bins: Array,
    grad_hess: Array,
    rows: Array,
    count: int,
    scales: tuple[float, float],
) -> None:
    tiles, _, width = bins.shape
    strips, done = (width + STRIP - 1) // STRIP, 0
    limit = COARSE_ROWS if cells.packed.ndim == 3 else PACKED_ROWS
    while done < count:
        if cells.rows[slot] == limit:
            _flush(cells, slot)
        block = min(count - done, limit - cells.rows[slot], _BLOCK_ROWS)
        for tile in range(tiles):
            for strip in range(strips):
                start, stop = width * strip // strips, width * (strip + 1) // strips
                cell = ((slot * tiles + tile) * width + start) * FEATURE_STRIDE
                add_strip(
                    cells.packed, cell, bins[tile], (start, stop), rows[done:], block, grad_hess, scales
                )
        cells.rows[slot] += block
        done += block


@inline
def _clear(packed: Array) -> None:
    flat = packed.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0


@inline
def _flush(cells: Cells, slot: int) -> None:
    offsets = cells.offsets
    for feature in range(len(offsets) - 1):
        wide = cells.wide[slot, offsets[feature] : offsets[feature + 1]]
        flat = cells.packed[slot, feature].reshape(-1)
        add_packed(flat, cells.packed.ndim == 4, wide.reshape(-1), not cells.flushed[slot])
        _clear(cells.packed[slot, feature, : len(wide)])
    _clear(cells.packed[slot, len(offsets) - 1 :])  # These features only fill up the last tile.
    cells.rows[slot], cells.flushed[slot] = 0, True


@kernel
def drain(cells: Cells, words: Array, positions: Array) -> int:
    """Leave the packed cells zero. Slots that were flushed end in the wide cells, and the others in `words`.

    That has shape (slots, all bins, words a cell). The two lines of `positions` get each slot's place in `words`
    and in the wide cells, or -1. Returns how many slots are in `words`.
    """
    offsets, kept = cells.offsets, 0
    for slot in range(len(cells.packed)):
        positions[0, slot], positions[1, slot] = (-1, slot) if cells.flushed[slot] else (kept, -1)
        if cells.flushed[slot]:
            _flush(cells, slot)
            continue
        for feature in range(len(offsets) - 1):
            source = cells.packed[slot, feature].reshape(-1)
            target = words[kept, offsets[feature] : offsets[feature + 1]].reshape(-1)
            for i in range(len(target)):
                target[i], source[i] = source[i], 0
        _clear(cells.packed[slot, len(offsets) - 1 :])
        kept += 1
    return kept
