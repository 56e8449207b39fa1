"""From values to bins. Bin 0 is the missing one."""

import numpy as np

from dboost.kernels.jit import Array, kernel

MISSING_BIN = 0


@kernel
def bin_values(values: Array, thresholds: Array, cells: Array, column: int) -> None:
    """Write 1 + the number of thresholds below each value into one column of `cells`.

    `thresholds` is ascending, and padded with infinity to 256.
    """
    for i in range(len(values)):
        value = values[i]
        below = np.uint64(0)
        for shift in range(7, -1, -1):
            step = np.uint64(1 << shift)
            below += step * np.uint64(thresholds[below + step - np.uint64(1)] < value)
        cells[i, np.uint64(column)] = below + np.uint64(value == value)
