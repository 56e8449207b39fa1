"""Loops whose cost follows the non-zeros.

A *sparse page* is one uint32 array. Its first ``rows + 1`` numbers say where each row's entries start and
stop in the array, and an entry is a cell of the histogram. A feature with no entry is in the bin of zero.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import COUNT, GRADIENT, HESSIAN
from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, inline, kernel


class Entries(NamedTuple):
    """A matrix in compressed rows, whose positions ascend within each row, and a choice of its columns."""

    starts: Array
    positions: Array
    values: Array
    chosen: Array
    """For each position, its number among the chosen columns, or -1."""

    def choosing(self, positions: Any) -> "Entries":
        chosen = np.full_like(self.chosen, -1)
        chosen[positions] = np.arange(len(positions))
        return self._replace(chosen=chosen)

    def rows(self, span: range) -> "Entries":
        return self._replace(starts=self.starts[span.start : span.stop + 1])


@inline
def bin_of(value: Any, thresholds: Array) -> int:
    number, below, size = np.float64(value), 0, len(thresholds)
    while size > 0:  # With no branch on the value.
        half = size // 2
        below += (size - half) * (thresholds[np.uint64(below + half)] < number)
        size = half
    return below + int(number == number)


@kernel
def densify(entries: Entries, columns: Array) -> None:
    """Write the chosen columns' entries into zeros of shape (chosen, rows)."""
    for row in range(len(entries.starts) - 1):
        for entry in range(entries.starts[row], entries.starts[row + 1]):
            column = entries.chosen[entries.positions[entry]]
            if column >= 0:
                columns[column, row] = entries.values[entry]


@kernel
def list_chosen(entries: Entries, rows: Array, places: Array) -> int:
    """List the row and the place of each entry of the chosen columns. Returns how many, even past the room."""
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
                    rows[count], places[count] = row, entries.starts[row] + i
                count += 1
    return count


@kernel
def bin_entries(entries: Entries, offsets: Array, upper_edges: Array, page: Array) -> int:
    """Write a sparse page, and return its length. `upper_edges` has the highest value of each cell."""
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


@kernel
def route_sparse(
    page: Array,
    offsets: Array,
    zero_bins: Array,
    places: Array,
    features: Array,
    lefts: Array,
    goes_right: Array,
    steps: int,
) -> None:
    """As `dboost.kernels.routing.route`."""
    for row in range(places.shape[1]):
        cells = page[page[row] : page[row + 1]]
        for output in range(len(places)):
            at = np.int64(places[output, row]) >> 1
            for _ in range(steps):
                if lefts[at] == at:
                    break
                first, nearest = np.uint32(offsets[features[at]]), np.uint32(2**32 - 1)
                for i in range(len(cells)):  # Cells below the feature's wrap around.
                    nearest = min(nearest, np.uint32(cells[i] - first))
                is_listed = nearest < offsets[features[at] + 1] - first
                value = np.uint64(nearest if is_listed else zero_bins[features[at]])
                word = goes_right[at, value >> np.uint64(6)]
                at = lefts[at] + np.int64((word >> (value & np.uint64(63))) & np.uint64(1))
            places[output, row] = 2 * at + (places[output, row] & 1)


@kernel
def fill_sparse(
    page: Array,
    grad_hess: Array,
    places: Array,
    slot_of_node: Array,
    scales: tuple[float, float],
    wide: Array,
    totals: Array,
) -> None:
    """Add the entries to wide cells, and each row to its slot's `totals`. A place with no slot has -1."""
    for output in range(len(places)):
        for row in range(places.shape[1]):
            slot = slot_of_node[places[output, row]]
            if slot < 0:
                continue
            gradient, hessian = (
                int(grad_hess[output, row, 0] * scales[0]),
                int(grad_hess[output, row, 1] * scales[1]),
            )
            for lane, term in enumerate((gradient, hessian, 1)):
                totals[slot, lane] += term
            cells, listed = wide[slot], page[page[row] : page[row + 1]]
            for i in range(len(listed)):
                prefetch(cells, 3 * np.int64(listed[i]))
            for i in range(len(listed)):
                cell = listed[i]
                cells[cell, GRADIENT] += gradient
                cells[cell, HESSIAN] += hessian
                cells[cell, COUNT] += 1


@kernel
def add_zeros(wide: Array, totals: Array, offsets: Array, zero_bins: Array) -> None:
    """Put what each feature's cells lack of the slot's totals in its bin of zero."""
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
