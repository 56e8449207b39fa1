"""Choosing each feature's bins from its sketch."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.kernels.thresholds import count_runs, equal_cuts
from dboost.model.vocabulary import Vocabulary


def choose_thresholds(sample: Array, weights: Array | None, distinct: Array, bins: int) -> Array:
    """At most ``bins - 1`` ascending thresholds between values, with about equal weight in each bin.

    `sample` is in row order and may hold NaN. `distinct` adds values that it may have missed.
    """
    values, masses = _count(sample, distinct) if weights is None else _weigh(sample, weights, distinct)
    if len(values) <= bins:
        return _between(values[:-1], values[1:])
    # A value that the sample missed counts as half of the lightest one that it has.
    ascending, cuts = np.sort(masses), np.empty(bins - 1, np.int64)
    missed = ascending.searchsorted(0.0, side="right")
    ascending[:missed] = least = ascending[missed] / 2 if missed < len(masses) else 0.5
    last_of_bin = cuts[: equal_cuts(np.maximum(masses, least), ascending, cuts)]
    return _between(values[last_of_bin], values[last_of_bin + 1])


def _count(sample: Array, distinct: Array) -> tuple[Array, Array]:
    """Return all the values in ascending order, and how often the sample has each."""
    ascending = np.concatenate([sample, distinct], dtype=np.float64)
    ascending.sort()
    values, counts = np.empty((2, len(ascending)))
    size = count_runs(ascending, values, counts)
    counts[values[:size].searchsorted(np.sort(distinct))] -= 1
    return values[:size], counts[:size]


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
        moved, is_fraction = middle, middle % 0.5 != 0
        for near in (lower, middle):
            single = near.astype(np.float32)
            edge = (single.astype(np.float64) + np.nextafter(single, np.float32(np.inf))) / 2
            edge = np.where(edge.astype(np.float32) == single, edge, np.nextafter(edge, -np.inf))
            moved = np.where(is_fraction & np.isfinite(edge) & (lower <= edge) & (edge < upper), edge, moved)
    return moved


def category_thresholds(vocabulary: Vocabulary) -> Array:
    """Thresholds that give each code a bin of its own."""
    return np.arange(len(vocabulary) - 1) + 0.5
