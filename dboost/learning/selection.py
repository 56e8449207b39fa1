"""The exact weighted quantile of each of many groups, by radix selection over merged integer counts.

Each pass counts the values in a group's range into buckets, and the range shrinks to the values in the bucket
that holds the quantile. The answer is the least value with that share of the weight at or below it, so it
does not depend on the number of buckets.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.selection import LEAST, MOST, WEIGHT

_ALL_ONES, _SIGN = np.uint64(2**64 - 1), np.uint64(2**63)
_LEAST_CELLS, _MOST_CELLS = 2**13, 2**16


@dataclass(frozen=True)
class Buckets:
    """Each bucket's weight and extreme values, as `dboost.kernels.selection.tally_buckets` fills them."""

    cells: Array

    @classmethod
    def empty(cls, groups: int, size: int) -> "Buckets":
        cells = np.zeros((groups, size, 3), np.uint64)
        cells[..., LEAST] = _ALL_ONES
        return cls(cells)

    def __add__(self, other: "Buckets") -> "Buckets":
        cells = self.cells + other.cells
        cells[..., LEAST] = np.minimum(self.cells[..., LEAST], other.cells[..., LEAST])
        cells[..., MOST] = np.maximum(self.cells[..., MOST], other.cells[..., MOST])
        return Buckets(cells)


def select_quantiles(count: Callable[[Array, int], Buckets], levels: Array, rows: int) -> Array:
    """Return each group's quantile, or 0 if it has no weight. ``count(ranges, buckets)`` makes one pass."""
    groups = np.arange(len(levels))
    bits = max(4, (min(max(rows // 8, _LEAST_CELLS), _MOST_CELLS) // len(levels)).bit_length() - 1)
    ranges = np.tile(np.array([0, _ALL_ONES, 64 - bits], np.uint64), (len(levels), 1))
    wanted = None
    while (ranges[:, 0] < ranges[:, 1]).any():
        cells = count(ranges, 1 << bits).cells
        totals = np.cumsum(cells[..., WEIGHT].view(np.int64), axis=1)
        if wanted is None:
            wanted = np.clip(np.ceil(levels * totals[:, -1] * (1 - 1e-15)).astype(np.int64), 1, totals[:, -1])
        found = np.argmax(totals >= wanted[:, None], axis=1)
        chosen = cells[groups, found]
        wanted = wanted - (totals[groups, found] - chosen[:, WEIGHT].view(np.int64))
        ranges[:, :2] = np.where(chosen[:, WEIGHT, None] > 0, chosen[:, LEAST:], _SIGN)
        ranges[:, 2] = np.maximum(0, np.frexp((ranges[:, 1] - ranges[:, 0]).astype(np.float64))[1] - bits)
    keys = ranges[:, 0]
    return np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
