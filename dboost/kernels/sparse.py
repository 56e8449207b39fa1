"""Loops whose cost follows the non-zeros.

A *sparse page* is one uint32 array. Its first ``rows + 1`` numbers say where each row's entries start and
stop in the array, and an entry is a cell of the histogram. A feature with no entry is in the bin of zero.

A page may also be kept as `columns`, for routing. That array has the same form with features in place of rows, and
an entry is 256 times a row plus its bin.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import COUNT, GRADIENT, HESSIAN
from dboost.kernels.filling import WIDE_CELLS, Fill, Room, Share, note_result
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.pages import MOST_PAGE_ROWS, PageRecord, grad_hess_of
from dboost.kernels.routing import is_right
from dboost.kernels.views import array_at

# A column's entries are worth reading if they are at most this many for each row to be moved.
_MOST_LISTED = 8


class Entries(NamedTuple):
    """A matrix in CSR form, whose column `positions` ascend within each row, and a choice of its columns."""

    starts: Array
    positions: Array
    values: Array
    chosen: Array
    """Each column has its number among the chosen columns here, or -1."""

    def choosing(self, positions: Any) -> "Entries":
        chosen = np.full_like(self.chosen, -1)
        chosen[positions] = np.arange(len(positions))
        return self._replace(chosen=chosen)

    def rows(self, span: range) -> "Entries":
        return self._replace(starts=self.starts[span.start : span.stop + 1])


@inline
def bin_of(value: Any, thresholds: Array) -> int:
    number, below, size = np.float64(value), 0, len(thresholds)
    while size > 0:  # This binary search has no branch that depends on the value.
        half = size // 2
        below += (size - half) * (thresholds[np.uint64(below + half)] < number)
        size = half
    return below + int(number == number)


@kernel
def densify(entries: Entries, columns: Array) -> None:
    """Write the entries of the chosen columns into `columns`, which holds zeros of shape (chosen, rows)."""
    for row in range(len(entries.starts) - 1):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            column = entries.chosen[entries.positions[entry]]
            if column >= 0:
                columns[column, row] = entries.values[entry]


@kernel
def list_chosen(entries: Entries, rows: Array, found: Array) -> int:
    """Write the row and the index of each entry of the chosen columns to the integer vectors `rows` and `found`.

    Returns how many entries there are, which may be more than the vectors hold.
    """
    count, wanted = 0, np.flatnonzero(entries.chosen >= 0)
    lowest, highest = wanted[0], wanted[-1]
    for row in range(len(entries.starts) - 1):
        positions, first = entries.positions[entries.starts[row] : entries.starts[row + 1]], 0
        for i in range(len(positions)):
            first += positions[i] < lowest
        for i in range(first, len(positions)):
            if positions[i] > highest:
                break
            if entries.chosen[positions[i]] >= 0:
                if count < len(rows):
                    rows[count], found[count] = row, entries.starts[row] + i
                count += 1
    return count


@kernel
def bin_entries(entries: Entries, offsets: Array, upper_edges: Array, page: Array) -> int:
    """Write a sparse page, and return its length.

    Feature f has the cells from ``offsets[f]`` to ``offsets[f + 1]``. `upper_edges` has each cell's highest
    value.
    """
    rows = len(entries.starts) - 1
    size = rows + 1
    page[0] = size
    for row in range(rows):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            feature = entries.chosen[entries.positions[entry]]
            if feature >= 0:
                thresholds = upper_edges[offsets[feature] + 1 : offsets[feature + 1] - 1]
                page[size] = offsets[feature] + bin_of(entries.values[entry], thresholds)
                size += 1
        page[row + 1] = size
    return size


class SparseForm(NamedTuple):
    """The form of sparse pages, as `dboost.kernels.passes` takes it.

    Rows are added straight to wide results, because each cell gets too few to be worth packing. A thread's
    `cells` only hold each slot's three totals.
    """

    offsets: Array
    zero_bins: Array

    def mark_right(
        self, page: PageRecord, rows: Array, count: int, feature: int, goes_right: Array, marks: Array
    ) -> None:
        if page.columns:
            bounds = array_at(page.columns + 4 * feature, (2,), np.uint32)
            start, stop = np.int64(bounds[0]).item(), np.int64(bounds[1]).item()
            if stop - start <= _MOST_LISTED * count:
                listed = array_at(page.columns + 4 * start, (stop - start,), np.uint32)
                _mark_by_column(listed, self.zero_bins[feature], page.rows, rows, count, goes_right, marks)
                return
        bins, first = _bins_of(page), np.uint32(self.offsets[feature])
        marks[: (count + 7) // 8] = 0
        for position in range(count):
            cells, nearest = _entries_of(bins, rows, position), np.uint32(2**32 - 1)
            for i in range(len(cells)):  # Cells below the feature's wrap around.
                nearest = min(nearest, np.uint32(cells[i] - first))
            is_listed = nearest < self.offsets[feature + 1] - first
            value = np.uint64(nearest if is_listed else self.zero_bins[feature])
            marks[position // 8] |= is_right(goes_right, value) << np.uint64(position % 8)

    def add_rows(
        self,
        page: PageRecord,
        output: int,
        rows: Array,
        count: int,
        slot: int,
        fill: Fill,
        share: Share,
        room: Room,
    ) -> None:
        bins, grad_hess, own = _bins_of(page), grad_hess_of(page)[output], slot - share.first_slot
        cells, totals = fill.wide[share.layer, slot], room.cells[3 * own :]
        if not room.is_wide[own]:
            room.is_wide[own] = True
            cells.fill(0)
        for position in range(count):
            gradient = int(grad_hess[rows[position], 0] * fill.scales[0])
            hessian = int(grad_hess[rows[position], 1] * fill.scales[1])
            for lane, term in enumerate((gradient, hessian, 1)):
                totals[lane] += term
            listed = _entries_of(bins, rows, position)
            for i in range(len(listed)):
                prefetch(cells, 3 * np.int64(listed[i]))
            for i in range(len(listed)):
                cell = listed[i]
                cells[cell, GRADIENT] += gradient
                cells[cell, HESSIAN] += hessian
                cells[cell, COUNT] += 1

    def hand_over(self, fill: Fill, share: Share, room: Room) -> None:
        for own in range(share.stop_slot - share.first_slot):
            if room.is_wide[own]:
                slot, totals = share.first_slot + own, room.cells[3 * own : 3 * own + 3]
                _add_zeros(fill.wide[share.layer, slot], totals, self.offsets, self.zero_bins)
                note_result(fill, WIDE_CELLS, share.layer, slot)
                room.is_wide[own] = False
                totals.fill(0)


@inline
def _mark_by_column(
    listed: Array, zero_bin: int, page_rows: int, rows: Array, count: int, goes_right: Array, marks: Array
) -> None:
    """Do the work of `mark_right` from one feature's entries, through a bit for each row of the page."""
    bits = array_at(marks[MOST_PAGE_ROWS // 8 :].ctypes.data, ((page_rows + 63) // 64,), np.uint64)
    of_zero = is_right(goes_right, np.uint64(zero_bin))
    bits.fill(-of_zero)
    for entry in listed:
        differs, row = is_right(goes_right, np.uint64(entry & 255)) ^ of_zero, np.uint64(entry >> 8)
        bits[row >> np.uint64(6)] ^= differs << (row & np.uint64(63))
    for group in range((count + 7) // 8):
        mark = np.uint64(0)
        for i in range(8):
            mark |= is_right(bits, np.uint64(rows[np.uint64(8 * group + i)])) << np.uint64(i)
        marks[group] = mark


@kernel
def list_by_column(bins: Array, feature_of_cell: Array, offsets: Array, columns: Array) -> None:
    """Copy a sparse page to `columns`, which has room for its entries and for one more than the features."""
    rows, ends = bins[0] - 1, np.zeros(len(offsets), np.int64)
    for cell in bins[rows + 1 :]:
        ends[feature_of_cell[cell] + 1] += 1
    ends[0] = columns[0] = len(offsets)
    for feature in range(1, len(offsets)):
        ends[feature] += ends[feature - 1]
        columns[feature] = ends[feature]
    for row in range(rows):
        for entry in range(bins[row], bins[row + 1]):
            feature = feature_of_cell[bins[entry]]
            columns[ends[feature]] = 256 * row + bins[entry] - offsets[feature]
            ends[feature] += 1


@inline
def _bins_of(page: PageRecord) -> Array:
    size = array_at(page.bins, (page.rows + 1,), np.uint32)[page.rows]
    return array_at(page.bins, (size,), np.uint32)


@inline
def _entries_of(bins: Array, rows: Array, position: int) -> Array:
    """Return the entries of one row of a run, and prefetch the first of a later one's."""
    prefetch(bins, rows[position + 16])
    for line in range(4):
        prefetch(bins, bins[rows[position + 8]] + 16 * line)
    return bins[bins[rows[position]] : bins[rows[position] + 1]]


@inline
def _add_zeros(cells: Array, totals: Array, offsets: Array, zero_bins: Array) -> None:
    """Add the rows that have no entry for a feature to its bin of zero."""
    for feature in range(len(zero_bins)):
        gradient, hessian, count = totals[GRADIENT], totals[HESSIAN], totals[COUNT]
        for cell in range(np.uint64(offsets[feature]), np.uint64(offsets[feature + 1])):
            gradient -= cells[cell, GRADIENT]
            hessian -= cells[cell, HESSIAN]
            count -= cells[cell, COUNT]
        for lane, rest in enumerate((gradient, hessian, count)):
            cells[offsets[feature] + zero_bins[feature], lane] += rest
