"""The forms of a histogram's cell, and the loops that turn one into another.

A *wide* cell is three int64: gradient, hessian and count. A *packed* cell is two: the gradient, and the hessian
with the count in its top bits. For coarse gradients it is one, with the gradient above the count and the
hessian below. Cells are packed while they are filled, and while they travel.
"""

from dboost.kernels.jit import Array, inline, kernel

GRADIENT, HESSIAN, COUNT = range(3)

HESSIAN_BITS, COUNT_SHIFT = 30, 47
PACKED_ROWS = 2**17 - 1
"""The most that a cell of two words can hold."""

COARSE_SCALE = 2.0**11
"""For gradients of at most 1 and hessians of at most 1/2."""
COARSE_COUNT_SHIFT, COARSE_GRADIENT_SHIFT = 24, 38
COARSE_ROWS = 2**14 - 1
"""The most that a cell of one word can hold."""


@inline
def _unpack(flat: Array, in_pairs: bool, cell: int) -> tuple[int, int, int]:
    if not in_pairs:
        word = flat[cell]
        hessian, count = word & ((1 << COARSE_COUNT_SHIFT) - 1), (word >> COARSE_COUNT_SHIFT) & COARSE_ROWS
        return word >> COARSE_GRADIENT_SHIFT, hessian, count
    word = flat[2 * cell + 1]
    return flat[2 * cell], word & ((1 << COUNT_SHIFT) - 1), (word >> COUNT_SHIFT) & PACKED_ROWS


@inline
def _pack(flat: Array, in_pairs: bool, cell: int, sums: tuple[int, int, int]) -> None:
    gradient, hessian, count = sums
    if not in_pairs:
        flat[cell] = (gradient << COARSE_GRADIENT_SHIFT) + (count << COARSE_COUNT_SHIFT) + hessian
    else:
        flat[2 * cell], flat[2 * cell + 1] = gradient, (count << COUNT_SHIFT) + hessian


@inline
def add_packed(flat: Array, in_pairs: bool, cells: Array, first: bool) -> None:
    for i in range(len(cells) // 3 if first else 0):
        cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT] = _unpack(flat, in_pairs, i)
    for i in range(0 if first else len(cells) // 3):
        gradient, hessian, count = _unpack(flat, in_pairs, i)
        cells[3 * i + GRADIENT] += gradient
        cells[3 * i + HESSIAN] += hessian
        cells[3 * i + COUNT] += count


@kernel
def to_words(wide: Array, slots: Array, words: Array, exceptions: Array) -> int:
    """Pack ``wide[slots]``. A cell that does not fit stays 0, and its position and sums go to `exceptions`.

    Returns how many those are, or -1 if there is no room for them.
    """
    count, size, in_pairs = 0, wide.shape[1], words.shape[2] == 2
    for index in range(len(slots)):
        cells, own = wide[slots[index]].reshape(-1), words[index].reshape(-1)
        for i in range(size):
            cell = cells[3 * i + GRADIENT], cells[3 * i + HESSIAN], cells[3 * i + COUNT]
            _pack(own, in_pairs, i, cell)
            if _unpack(own, in_pairs, i) != cell:
                if count == len(exceptions):
                    return -1
                _pack(own, in_pairs, i, (0, 0, 0))
                for column, value in enumerate((index * size + i, *cell)):
                    exceptions[count, column] = value
                count += 1
    return count


@kernel
def add_histograms(
    words: Array, exceptions: Array, positions: Array, wide: Array, slots: Array, written: Array
) -> None:
    """Add ``words[places]`` to ``wide[slots]``, or put them there if not `written` yet. Place -1 is skipped."""
    size, lanes, exception = words.shape[1], words.shape[2], 0
    for index in range(len(positions)):
        if positions[index] < 0:
            continue
        flat, cells, first = (
            words[positions[index]].reshape(-1),
            wide[slots[index]].reshape(-1),
            not written[index],
        )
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
