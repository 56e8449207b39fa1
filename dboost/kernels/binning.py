"""From values to bins. Bin 0 is the missing one."""

import numpy as np

from dboost.kernels.intrinsics import count_below
from dboost.kernels.jit import Array, kernel

MISSING_BIN = 0


@kernel
def bin_values(values: Array, thresholds: Array, cells: Array, column: int) -> None:
    """Write 1 + the number of thresholds below each value into one column of `cells`.

    `thresholds` is ascending, and padded with infinity to 256.
    """
    sixteenths = np.empty(16)
    for i in range(16):
        sixteenths[i] = thresholds[16 * i + 15]
    for i in range(len(values)):
        value = values[i]
        start = 16 * count_below(sixteenths, 0, value)
        cells[i, np.uint64(column)] = start + count_below(thresholds, start, value) + (value == value)
