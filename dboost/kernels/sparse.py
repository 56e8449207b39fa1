"""Loops whose cost follows the non-zeros.

A *sparse page* is one uint32 array. Its first ``rows + 1`` numbers say where each row's entries start and
stop in the array, and an entry is a cell of the histogram. A feature with no entry is in the bin of zero.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import COUNT, GRADIENT, HESSIAN
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.pages import PageRecord, grad_hess_of
from dboost.kernels.routing import is_right
from dboost.kernels.views import array_at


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

    A thread's cells are wide histograms of shape (slots, cells, 3), and their totals of shape (slots, 3).
    """

    offsets: Array
    zero_bins: Array

    def mark_right(
        self, page: PageRecord, rows: Array, count: int, feature: int, goes_right: Array, marks: Array
    ) -> None:
        bins, first = _bins_of(page), np.uint32(self.offsets[feature])
        marks[: (count + 7) // 8] = 0
        for position in range(count):
            cells, nearest = _entries_of(bins, rows, position), np.uint32(2**32 - 1)
            for i in range(len(cells)):  # Cells below the feature's wrap around.
                nearest = min(nearest, np.uint32(cells[i] - first))
            is_listed = nearest < self.offsets[feature + 1] - first
            value = np.uint64(nearest if is_listed else self.zero_bins[feature])
            marks[position // 8] |= is_right(goes_right, value) << np.uint64(position % 8)

    def add_rows(self, page: PageRecord, output: int, rows: Array, count: int, slot: int, fill: Any) -> None:
        bins, grad_hess = _bins_of(page), grad_hess_of(page)[output]
        cells, totals = fill.cells[0][slot], fill.cells[1][slot]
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


@kernel
def add_zeros(wide: Array, totals: Array, offsets: Array, zero_bins: Array) -> None:
    """Add the rows that have no entry for a feature to its bin of zero. `SparseForm` describes the arrays."""
    for slot in range(len(wide)):
        cells = wide[slot]
        for feature in range(len(zero_bins)):
            gradient, hessian, count = totals[slot, GRADIENT], totals[slot, HESSIAN], totals[slot, COUNT]
            for cell in range(np.uint64(offsets[feature]), np.uint64(offsets[feature + 1])):
                gradient -= cells[cell, GRADIENT]
                hessian -= cells[cell, HESSIAN]
                count -= cells[cell, COUNT]
            for lane, rest in enumerate((gradient, hessian, count)):
                cells[offsets[feature] + zero_bins[feature], lane] += rest
