"""Turning values into bins. Bin 0 holds the missing values."""

import numpy as np

from dboost.kernels.intrinsics import count_below, zero_as_wide_as
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.views import borrowed

MISSING_BIN = 0
FEW_THRESHOLDS = 16
_RUN = 512


@inline
def _bin_run(values: Array, thresholds: Array, cells: Array, column: int, room: Array) -> None:
    """Bin up to `_RUN` values. `room` has shape (2, `_RUN`), and integers as wide as the values."""
    starts, least_bins = room[0], room[1]
    for i in range(len(values)):  # The coarse search vectorises only in a loop of its own.
        below = zero_as_wide_as(values)
        for j in range(15):
            below = room.dtype.type(below + (thresholds[16 * j + 15] < values[i]))
        starts[i], least_bins[i] = 16 * below, 16 * below + (values[i] == values[i])
    for i in range(len(values)):
        cells[i, np.uint64(column)] = least_bins[i] + count_below(thresholds, starts[i], values[i])


@kernel
def bin_values(values: Array, thresholds: Array, cells: Array, column: int) -> None:
    """Write 1 + the number of thresholds below each value into one column of `cells`.

    `cells` is uint8 of shape (rows, columns). `thresholds` is ascending, and padded with infinity to 256.
    It has the type of `values`, which is float32 or float64.
    """
    room = np.full((2, _RUN), zero_as_wide_as(values))
    for first in range(0, len(values), _RUN):
        _bin_run(values[first : first + _RUN], thresholds, cells[first:], column, room)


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
    room = np.full((2, _RUN), zero_as_wide_as(matrix))
    matrix, thresholds, cells = borrowed(matrix), borrowed(thresholds), borrowed(cells)
    for first in range(0, matrix.shape[1], _RUN):  # These rows' cells stay in the cache for all the features.
        for index in range(len(features)):
            some, feature = matrix[index, first : first + _RUN], features[index]
            _bin_run(some, thresholds[feature], cells[first:], first_column + feature, room)


@kernel
def spread_columns(bins: Array, features: Array, cells: Array, first_column: int) -> None:
    """Copy bins of shape (features, rows) to where `bin_columns` would write them."""
    for first in range(0, bins.shape[1], _RUN):
        for index in range(len(features)):
            for row in range(first, min(first + _RUN, bins.shape[1])):
                cells[row, np.uint64(first_column + features[index])] = bins[index, row]
