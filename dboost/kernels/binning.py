"""Turning values into bins. Bin 0 holds the missing values."""

import numpy as np

from dboost.kernels.intrinsics import count_below, zero_as_wide_as
from dboost.kernels.jit import Array, inline, kernel

MISSING_BIN = 0
FEW_THRESHOLDS = 16
_RUN = 512


@kernel
def bin_values(values: Array, thresholds: Array, cells: Array, column: int) -> None:
    """Write 1 + the number of thresholds below each value into one column of `cells`.

    `cells` is uint8 of shape (rows, columns). `thresholds` is ascending, and padded with infinity to 256.
    It has the type of `values`, which is float32 or float64.
    """
    sixteenths, starts = thresholds[15::16].copy(), np.full(_RUN, zero_as_wide_as(values))
    for first in range(0, len(values), _RUN):
        some, their_cells = values[first : first + _RUN], cells[first : first + _RUN]
        for i in range(len(some)):  # The coarse search vectorises only in a loop of its own.
            below = zero_as_wide_as(values)
            for j in range(15):
                below = starts.dtype.type(below + (sixteenths[j] < some[i]))
            starts[i] = 16 * below
        for i in range(len(some)):
            within = count_below(thresholds, starts[i], some[i])
            their_cells[i, np.uint64(column)] = starts[i] + within + (some[i] == some[i])


@inline
def bin_by_few_thresholds(values: Array, thresholds: Array, bins: Array) -> None:
    """Bin as `bin_values` does, into a vector. Up to `FEW_THRESHOLDS`, trying each is faster than a search."""
    for i in range(len(values)):
        bins[i] = values[i] == values[i]
    for j in range(FEW_THRESHOLDS):
        threshold = thresholds[j]
        if threshold == np.inf:
            break
        for i in range(len(values)):
            bins[i] += np.uint8(threshold < values[i])


@kernel
def bin_columns(matrix: Array, features: Array, thresholds: Array, cells: Array, first_column: int) -> None:
    """Bin a block of shape (features, rows). Feature f has ``thresholds[f]``, and column ``first_column + f``."""
    for first in range(0, matrix.shape[1], _RUN):  # These rows' cells stay in the cache for all the features.
        for index in range(len(features)):
            some, feature = matrix[index, first : first + _RUN], features[index]
            bin_values(some, thresholds[feature], cells[first:], first_column + feature)
