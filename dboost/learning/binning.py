"""Choosing each feature's bins from its sketch."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.kernels.thresholds import find_gaps, find_gaps_by_count
from dboost.model.vocabulary import Vocabulary


class Thresholds(NamedTuple):
    """The thresholds of some columns, end to end."""

    values: Array
    ends: Array

    def by_column(self) -> list[Array]:
        return [self.values[start:stop] for start, stop in pairwise([0, *self.ends.tolist()])]


def choose_thresholds(sample: Array, weights: Array | None, distinct: Array, bins: int) -> Array:
    """At most ``bins - 1`` ascending thresholds between values, with about equal weight in each bin.

    `sample` is in row order and may hold NaN. `distinct` adds values that it may have missed.
    """
    if weights is None:
        return thresholds_by_count(sample[None], 0, distinct[None], np.array([bins])).values
    return thresholds_by_weight(sample[None], weights, distinct[None], np.array([bins])).values


def thresholds_by_count(samples: Array, zeros: int, distinct: Array, bins: Array) -> Thresholds:
    """Apply `choose_thresholds` to each row of `samples` and `distinct`. Each sample has `zeros` more zeros."""
    gaps, ends = np.empty((bins.sum(), 2)), np.empty_like(bins)
    ascending = np.sort(samples).astype(np.float64, copy=False)
    find_gaps_by_count(ascending, zeros, np.sort(distinct), bins, gaps, ends)
    return Thresholds(_between(*gaps[: ends[-1]].T), ends)


def thresholds_by_weight(samples: Array, weights: Array, distinct: Array, bins: Array) -> Thresholds:
    """Apply `choose_thresholds` to each row of `samples` and `distinct`."""
    gaps, ends, end = np.empty((bins.sum(), 2)), np.empty_like(bins), 0
    for column, (sample, own) in enumerate(zip(samples, distinct, strict=True)):
        values, masses = _weigh(sample, weights, own[~np.isnan(own)])
        ends[column] = end = end + find_gaps(values, masses, np.sort(masses), bins[column], gaps[end:])
    return Thresholds(_between(*gaps[:end].T), ends)


def _weigh(sample: Array, weights: Array, distinct: Array) -> tuple[Array, Array]:
    """Return all the values in ascending order, and the weight that the sample has at each."""
    present = ~np.isnan(sample)
    values, inverse = np.unique(np.concatenate([sample[present], distinct]), return_inverse=True)
    masses = np.bincount(inverse[: np.count_nonzero(present)], weights[present], len(values))
    return values, masses.astype(np.float64, copy=False)


def _between(lower: Array, upper: Array) -> Array:
    """Return finite thresholds of at least `lower` and below `upper`. `LARGEST` is reserved for "every value"."""
    with np.errstate(invalid="ignore"):
        middle = np.nan_to_num(lower / 2 + upper / 2 + 0.0)
    middle = np.where((middle < upper) | np.isinf(upper), middle, lower + 0.0)
    return np.clip(_at_float32_edges(middle, lower, upper), -LARGEST, np.nextafter(LARGEST, 0))


def _at_float32_edges(middle: Array, lower: Array, upper: Array) -> Array:
    """Move thresholds to where rounding to float32 changes, so that an export for XGBoost splits alike.

    Those between whole numbers are already safe, and stay readable.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        moved, is_fraction = middle, 2 * middle != np.floor(2 * middle)
        for near in (lower, middle):
            single = near.astype(np.float32)
            edge = (single.astype(np.float64) + np.nextafter(single, np.float32(np.inf))) / 2
            edge = np.where(edge.astype(np.float32) == single, edge, np.nextafter(edge, -np.inf))
            moved = np.where(is_fraction & np.isfinite(edge) & (lower <= edge) & (edge < upper), edge, moved)
    return moved


def category_thresholds(vocabulary: Vocabulary) -> Array:
    """Thresholds that give each code a bin of its own."""
    return np.arange(len(vocabulary) - 1) + 0.5
