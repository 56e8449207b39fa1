"""The mean and the standard deviation of a column, from sums that merge to the same bits in any order."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum

_LEADING_BITS = -(2**30)  # This mask leaves 23 bits, and an exact sum keeps all of the product of two such.
_RESOLUTION = Fraction(1, 2**88)  # A variance below this share of the squared mean may be rounding alone.


def _leading_bits(values: Array) -> Array:
    return np.asarray((values.view(np.int64) & _LEADING_BITS).view(np.float64))


class Moments(NamedTuple):
    rows: int
    total: ExactSum
    squares: ExactSum

    @classmethod
    def of(cls, values: Array) -> "Moments":
        """Sum float64 values in parts that need no rounding, so that a large mean does not cancel the variance."""
        high = _leading_bits(values)
        total, squares = ExactSum.of(high), ExactSum.of(high, high)
        if (rest := values - high).any():
            middle, twice = _leading_bits(rest), 2 * high
            total += ExactSum.of(rest)
            squares += ExactSum.of(twice, middle) + ExactSum.of(twice * (rest - middle) + rest * rest)
        return cls(len(values), total, squares)

    @property
    def mean(self) -> float:
        return self.total / ExactSum.of_count(self.rows)

    @property
    def deviation(self) -> float:
        """The standard deviation, which is 0 for a constant."""
        rows = ExactSum.of_count(self.rows).units
        squared_mean = Fraction(self.total.units, rows) ** 2
        variance = Fraction(self.squares.units, rows) - squared_mean
        return math.sqrt(variance) if variance > _RESOLUTION * squared_mean else 0.0
