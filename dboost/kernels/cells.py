"""The forms of a histogram's cell, and the loops that turn one into another.

A *wide* cell is three int64: gradient, hessian and count. A *packed* cell is two: the gradient, and the hessian
with the count in its top bits. For coarse gradients it is one, with the gradient above the count and the
hessian below. Cells are packed while they are filled, and while they travel.

The reducer searches and keeps *running sums*. For a feature of n bins they are 3 n int64: the gradient up to and
including each bin, then the hessian, then the count. The missing bin comes first, so it is part of them all.
"""

from typing import Any

import numpy as np

from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.views import array_at

GRADIENT, HESSIAN, COUNT = range(3)

PARTIAL = np.dtype(
    [(name, "i8") for name in ("words", "exceptions", "positions", "lanes", "exception_count")]
)
"""One layer of a partial histogram: its arrays' addresses, its words a cell, and its number of exceptions."""

# With Python integers, Numba would compile a helper once for each value.
_ONE, _TWO, _THREE = np.arange(1, 4)

HESSIAN_BITS, COUNT_SHIFT = 30, 47
PACKED_ROWS = 2**17 - 1
"""A cell of two words can hold this many rows."""

COARSE_GRADIENT_BITS, COARSE_HESSIAN_BITS = 11, 10
"""As integers, coarse gradients and hessians are at most 2 to these powers."""
COARSE_COUNT_SHIFT, COARSE_GRADIENT_SHIFT = 24, 38
COARSE_ROWS = 2**14 - 1
"""A cell of one word can hold this many rows."""


@inline
def _unpack(flat: Array, two_words: bool, cell: int) -> tuple[int, int, int]:
    if not two_words:
        word = flat[cell]
        hessian, count = word & ((1 << COARSE_COUNT_SHIFT) - 1), (word >> COARSE_COUNT_SHIFT) & COARSE_ROWS
        return word >> COARSE_GRADIENT_SHIFT, hessian, count
    word = flat[2 * cell + 1]
    return flat[2 * cell], word & ((1 << COUNT_SHIFT) - 1), (word >> COUNT_SHIFT) & PACKED_ROWS


@inline
def _pack(flat: Array, two_words: bool, cell: int, sums: tuple[int, int, int]) -> None:
    gradient, hessian, count = sums
    if not two_words:
        flat[cell] = (gradient << COARSE_GRADIENT_SHIFT) + (count << COARSE_COUNT_SHIFT) + hessian
    else:
        flat[2 * cell], flat[2 * cell + 1] = gradient, (count << COUNT_SHIFT) + hessian


@inline
def add_packed(flat: Array, two_words: bool, cells: Array, first: bool) -> None:
    for i in range(len(cells) // 3 if first else 0):
        cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT] = _unpack(flat, two_words, i)
    for i in range(0 if first else len(cells) // 3):
        gradient, hessian, count = _unpack(flat, two_words, i)
        cells[3 * i + GRADIENT] += gradient
        cells[3 * i + HESSIAN] += hessian
        cells[3 * i + COUNT] += count


@kernel
def to_words(wide: Array, slots: Array, words: Array, exceptions: Array) -> int:
    """Pack ``wide[slots]`` into `words`, which is int64 of shape (slots, cells, 1 or 2).

    A cell that does not fit stays 0, and its position and three sums become a row of `exceptions`. Returns how
    many such cells there are, or -1 if there is no room for them.
    """
    count, size, two_words = 0, wide.shape[1], words.shape[2] == 2
    for index in range(len(slots)):
        cells, own = wide[slots[index]].reshape(-1), words[index].reshape(-1)
        for i in range(size):
            cell = cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT]
            _pack(own, two_words, i, cell)
            if _unpack(own, two_words, i) != cell:
                if count == len(exceptions):
                    return -1
                _pack(own, two_words, i, (0, 0, 0))
                for column, value in enumerate((index * size + i, *cell)):
                    exceptions[count, column] = value
                count += 1
    return count


@kernel
def add_histograms(words: Array, exceptions: Array, positions: Array, wide: Array, written: Array) -> None:
    """Add ``words[positions]``, as `to_words` gave them, to `wide`. A position of -1 is skipped.

    A histogram that is not yet marked in the bool vector `written` is overwritten, and then marked.
    """
    size, lanes, exception = words.shape[1], words.shape[2], 0
    for index in range(len(positions)):
        if positions[index] < 0:
            continue
        flat, cells = words[positions[index]].reshape(-1), wide[index].reshape(-1)
        first = not written[index]
        written[index] = True
        if lanes == 1:
            add_packed(flat, False, cells, first)
        elif lanes == 2:
            add_packed(flat, True, cells, first)
        else:
            for i in range(len(cells)):
                cells[i] = flat[i] if first else cells[i] + flat[i]
        while exception < len(exceptions) and exceptions[exception, 0] < (positions[index] + 1) * size:
            cell = exceptions[exception, 0] - positions[index] * size
            for lane in range(3 if cell >= 0 else 0):
                cells[3 * cell + lane] += exceptions[exception, 1 + lane]
            exception += 1


@kernel
def note_addresses(words: Array, exceptions: Array, positions: Array, table: Array, row: int) -> int:
    """Describe each layer of a partial histogram in a `PARTIAL`, from `row` on. Return the next free row."""
    assert words.flags.c_contiguous and exceptions.flags.c_contiguous and positions.flags.c_contiguous
    assert words.itemsize == exceptions.itemsize == positions.itemsize == 8
    for layer in positions:
        if layer.max() >= 0:
            partial, row = table[row], row + 1
            partial["words"], partial["lanes"] = words.ctypes.data, words.shape[2]
            partial["exceptions"], partial["exception_count"] = exceptions.ctypes.data, len(exceptions)
            partial["positions"] = layer.ctypes.data
    return row


@inline
def lanes_of(sums: Array) -> tuple[Array, Array, Array]:
    """Return the gradients, hessians and counts of one feature's running sums."""
    bins = len(sums) // 3
    return sums[:bins], sums[bins : 2 * bins], sums[2 * bins :]


@inline
def _read_cell(flat: Array, lanes: Any, cell: int) -> tuple[int, int, int]:
    if lanes == 3:
        return flat[3 * cell + GRADIENT], flat[3 * cell + HESSIAN], flat[3 * cell + COUNT]
    return _unpack(flat, lanes == 2, cell)


@inline
def _add_cells(flat: Array, lanes: Any, cells: Array) -> None:
    gradients, hessians, counts = lanes_of(cells)
    for i in range(len(gradients)):
        gradient, hessian, count = _read_cell(flat, lanes, i)
        gradients[i] += gradient
        hessians[i] += hessian
        counts[i] += count


@inline
def _run_through(flat: Array, lanes: Any, sums: Array, needed_next: Array) -> None:
    """Write the running sums of these cells. Meanwhile the memory that is used next comes into the cache."""
    gradients, hessians, counts = lanes_of(sums)
    all_gradient = all_hessian = all_count = 0
    for i in range(len(gradients)):
        prefetch(flat, len(flat) + lanes * i)
        prefetch(sums, len(sums) + 3 * i)
        prefetch(needed_next, 3 * i)
        gradient, hessian, count = _read_cell(flat, lanes, i)
        all_gradient += gradient
        all_hessian += hessian
        all_count += count
        gradients[i], hessians[i], counts[i] = all_gradient, all_hessian, all_count


@inline
def _exceptions_between(exceptions: Array, first: int, stop: int) -> Array:
    """Return the flattened exceptions whose positions lie in a range."""
    low, high = 0, len(exceptions) // 4
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if exceptions[4 * middle] < first else (low, middle)
    while 4 * high < len(exceptions) and exceptions[4 * high] < stop:
        high += 1
    return exceptions[4 * low : 4 * high]


@helper
def read_running_sums(
    partials: Array, index: int, size: int, start: int, sums: Array, needed_next: Array
) -> None:
    """Add up one feature of histogram `index` over a table of `PARTIAL`s, and write its running sums.

    A histogram has `size` cells, and the feature's begin at `start`. Each form of cell has a call of its own, so
    that it is compiled to a loop of its own.
    """
    bins, holders = len(sums) // 3, 0
    for part in range(len(partials)):
        holders += _position(partials[part], index) >= 0
    for i in range(len(sums) if holders != 1 else 0):
        sums[i] = 0
    for part in range(len(partials)):
        position, lanes = _position(partials[part], index), partials[part]["lanes"]
        if position < 0:
            continue
        first = position * size + start
        flat = array_at(partials[part]["words"] + 8 * lanes * first, (lanes * bins,), np.int64)
        exceptions = array_at(
            partials[part]["exceptions"], (4 * partials[part]["exception_count"],), np.int64
        )
        exceptions = _exceptions_between(exceptions, first, first + bins)
        if holders == 1 and len(exceptions) == 0:
            if lanes == 1:
                _run_through(flat, _ONE, sums, needed_next)
            elif lanes == 2:
                _run_through(flat, _TWO, sums, needed_next)
            else:
                _run_through(flat, _THREE, sums, needed_next)
            return
        for i in range(len(sums) if holders == 1 else 0):
            sums[i] = 0
        if lanes == 1:
            _add_cells(flat, _ONE, sums)
        elif lanes == 2:
            _add_cells(flat, _TWO, sums)
        else:
            _add_cells(flat, _THREE, sums)
        for row in range(0, len(exceptions), 4):
            for lane in range(3):
                sums[lane * bins + exceptions[row] - first] += exceptions[row + 1 + lane]
    gradients, hessians, counts = lanes_of(sums)
    gradient = hessian = count = 0
    for i in range(bins):
        prefetch(sums, len(sums) + 3 * i)
        prefetch(needed_next, 3 * i)
        gradient, hessian, count = gradient + gradients[i], hessian + hessians[i], count + counts[i]
        gradients[i], hessians[i], counts[i] = gradient, hessian, count


@inline
def _position(partial: Any, index: int) -> int:
    position: int = array_at(partial["positions"], (index + 1,), np.int64)[index]
    return position
