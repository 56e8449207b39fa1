"""Loops over the buffers of Arrow arrays."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from dboost.kernels.jit import Array, kernel


@kernel
def fill_nulls(validity: Array, offset: int, marker: Any, out: Array) -> None:
    """Write `marker` for each row whose bit in `validity` is clear. The first row has bit number `offset`."""
    for byte in range(offset // 8, (offset + len(out) + 7) // 8):
        nulls = 255 - np.int64(validity[np.uint64(byte)])
        while nulls:
            row = 8 * byte + trailing_zeros(nulls) - offset
            if 0 <= row < len(out):
                out[np.uint64(row)] = marker
            nulls &= nulls - 1


@kernel
def look_up(table: Array, indices: Array, out: Array) -> None:
    """Copy each row's value from the table. An index outside it, as may lie under a null, gets the last."""
    last = np.uint64(len(table) - 1)
    for row in range(len(out)):
        out[row] = table[min(np.uint64(indices[row]), last)]


@kernel
def has_leading_zero(text: Array, delimiter: int) -> bool:
    """Tell whether a cell of some CSV text may start with a zero that more than a decimal point follows."""
    found, mark = len(text) > 1 and text[0] == ord("0") and text[1] >= ord("0"), np.uint8(delimiter)
    befores, cells, afters = text[:-2], text[1:-1], text[2:]
    for i in range(len(cells)):
        before, after = befores[i], afters[i]
        starts = (before <= ord('"')) | (before == mark)  # Line ends, spaces and quotes come first in ASCII.
        found |= starts & (cells[i] == ord("0")) & (after > ord('"')) & (after != mark) & (after != ord("."))
    return found
