"""Choosing each feature's bins from its sketch."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.vocabulary import Vocabulary


def choose_thresholds(sample: Array, weights: Array | None, distinct: Array, bins: int) -> Array:
    """At most ``bins - 1`` ascending thresholds between values, with about equal weight in each bin.

    `sample` is in row order and may hold NaN. `distinct` adds values that it may have missed.
    """
    masses: Array
    present = ~np.isnan(sample)
    if weights is None:
        values, masses = np.unique(np.concatenate([sample[present], distinct]), return_counts=True)
        masses[np.searchsorted(values, np.sort(distinct))] -= 1
    else:
        values, inverse = np.unique(np.concatenate([sample[present], distinct]), return_inverse=True)
        masses = np.bincount(inverse[: present.sum()], weights[present], len(values))
    if len(values) <= bins:
        return _between(values[:-1], values[1:])
    lightest = masses[masses > 0].min() if masses.any() else 1
    last_of_bin = _equal_cuts(np.maximum(masses, lightest / 2), bins)
    return _between(values[last_of_bin], values[last_of_bin + 1])


def _equal_cuts(masses: Array, bins: int) -> Array:
    """Return the last value of each bin but the last. A value that outweighs a bin's share takes only one bin."""
    ascending = np.sort(masses)
    heaviest, lighter = ascending[: -bins - 1 : -1], np.cumsum(ascending)[: -bins - 1 : -1]
    shares = lighter / np.arange(bins, 0, -1)
    capped = np.minimum(masses, shares[np.argmax(heaviest <= shares)])
    totals = np.cumsum(capped)
    bin_of_value = np.minimum((totals - capped / 2) * (bins / totals[-1]), bins - 1).astype(np.int64)
    return np.flatnonzero(np.diff(bin_of_value))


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
