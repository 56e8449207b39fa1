"""Turning values into bins. Bin 0 holds the missing values."""

import numpy as np

from dboost.kernels.intrinsics import count_below
from dboost.kernels.jit import Array, kernel

MISSING_BIN = 0
_RUN = 512


@kernel
def bin_values(values: Array, thresholds: Array, cells: Array, column: int) -> None:
    """Write 1 + the number of thresholds below each value into one column of `cells`.

    `cells` is uint8 of shape (rows, columns). `thresholds` is ascending, and padded with infinity to 256.
    """
    sixteenths, starts = thresholds[15::16].copy(), np.empty(_RUN, np.int64)
    for first in range(0, len(values), _RUN):
        some, their_cells = values[first : first + _RUN], cells[first : first + _RUN]
        for i in range(len(some)):  # The coarse search vectorises only in a loop of its own.
            below = 0
            for j in range(15):
                below += sixteenths[j] < some[i]
            starts[i] = 16 * below
        for i in range(len(some)):
            below = starts[i] + count_below(thresholds, starts[i], some[i])
            their_cells[i, np.uint64(column)] = below + (some[i] == some[i])
