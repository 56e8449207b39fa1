"""Partial results, which merge to the same bits in any order, and sums that have the same bits on any CPU."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.sums import DIGITS, MANTISSA_BITS, add_exactly, carry_digits

Partial = TypeVar("Partial")

_UNIT_BITS = 1022 + MANTISSA_BITS  # An exact sum counts in units of 2 to the minus this.


def merge(first: Partial, second: Partial) -> Partial:
    """Merge two partial results, of which `first` may be changed.

    None stands for no result yet. Dicts merge by key and tuples by position. Everything else is added.
    """
    one: Any = first
    other: Any = second
    if one is None or other is None:
        return second if one is None else first
    if isinstance(one, dict):
        for key, value in other.items():
            one[key] = merge(one.get(key), value)
    elif isinstance(one, tuple):
        parts = [merge(mine, theirs) for mine, theirs in zip(one, other, strict=True)]
        one = type(one)(*parts) if hasattr(one, "_fields") else tuple(parts)
    elif isinstance(one, np.ndarray) and not one.flags.writeable:
        one = one + other
    else:
        one += other
    merged: Partial = one
    return merged


def ordered_sum(values: Array) -> float:
    """Add one value after another. That gives the same bits on every CPU, which `np.sum` does not promise."""
    return float(np.cumsum(values)[-1]) if values.size else 0.0


@dataclass(frozen=True)
class Largest:
    """Merges to the maximum."""

    value: Any

    def __add__(self, other: "Largest") -> "Largest":
        return Largest(max(self.value, other.value))


@dataclass(frozen=True)
class ExactSum:
    """A sum of floats, each rounded to 46 bits and then added without rounding."""

    units: int = 0
    finite: bool = True

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> "ExactSum":
        values = np.ascontiguousarray(values, np.float64)
        weights = np.ones(len(values)) if weights is None else np.ascontiguousarray(weights, np.float64)
        add_exactly(digits := np.zeros(DIGITS, np.int64), values, weights)
        return cls.of_digits(digits)

    @classmethod
    def of_count(cls, count: int) -> "ExactSum":
        return cls(count << _UNIT_BITS)

    @classmethod
    def of_digits(cls, digits: Array) -> "ExactSum":
        return cls(int.from_bytes(carry_digits(digits).data, "little", signed=True), not digits[-1])

    def __add__(self, other: "ExactSum") -> "ExactSum":
        return ExactSum(self.units + other.units, self.finite and other.finite)

    def __truediv__(self, other: "ExactSum") -> float:
        return self.units / other.units if self.finite and other.finite and other.units else math.nan

    def __float__(self) -> float:
        return float(Fraction(self.units, 1 << _UNIT_BITS)) if self.finite else math.nan
