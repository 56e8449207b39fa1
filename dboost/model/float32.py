"""Thresholds for a library that rounds its input to float32 and sends ``value < limit`` left.

All values that round to the same float32 as a threshold must go one way. A threshold is the middle of two
training values, so its digits tell what the column holds, and which of those values is likely to turn up.
"""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

_EXACT_INTEGERS = 2**24
_MOST_DOUBTFUL_SHARE = 2e-4  # This share of the gap between thresholds may round either way.
_MOST_CHANCE_ROWS, _ROWS_PER_CHANCE = 3, 1000
# This is a share of a column's thresholds. Chance alone gives up to about 0.005.
_MOST_CHANCE_THRESHOLDS = 0.02


def float32_limits(thresholds: Array) -> Array:
    """Return for each threshold the least float32 that goes right."""
    inner = _is_ordinary(thresholds)
    limits = np.copysign(LARGEST_FLOAT32, thresholds).astype(np.float32)
    limits[inner] = _limits(thresholds[inner])
    return limits


def fits_float32(values: Array) -> Array:
    """Tell for each row whether rounding to float32 leaves all its values as they are."""
    if values.dtype == np.float32:
        return np.ones(values.shape[:-1], bool)
    with np.errstate(over="ignore"):
        return np.asarray(((values.astype(np.float32) == values) | np.isnan(values)).all(axis=-1))


def is_doubtful(thresholds: Array) -> Array:
    """Mark the thresholds that a value could cross when it is rounded."""
    with np.errstate(over="ignore"):
        return np.asarray((np.abs(thresholds) < LARGEST_FLOAT32) & ~_is_at_edge(thresholds))


def lost_in_float32(thresholds: Array, sample: Array, distinct: Array | None) -> tuple[float, ...]:
    """Return the thresholds at which training values go the other way once they are rounded.

    `distinct` is all the column's values, if they are few. Among many, a row or two fall that near a threshold
    by chance in any large table, and those do not count.
    """
    doubtful, values = thresholds[is_doubtful(thresholds)], sample if distinct is None else distinct
    if not len(doubtful) or fits_float32(values):
        return ()
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    near = np.sort(values[np.isin(rounded, doubtful.astype(np.float32))])
    go_left = near.searchsorted(doubtful, side="right")
    go_left_rounded = near.astype(np.float32).searchsorted(float32_limits(doubtful))
    by_chance = min(_MOST_CHANCE_ROWS, len(sample) // _ROWS_PER_CHANCE) if distinct is None else 0
    return tuple(doubtful[np.abs(go_left - go_left_rounded) > by_chance].tolist())


def seems_lost_in_float32(thresholds: Array) -> bool:
    """Judge from the thresholds alone, for a model that has no record of `lost_in_float32`.

    Training moves a threshold to an edge unless it is a multiple of a half, or no edge lies between its two
    values. The latter is taken for chance only if it is rare, and not at a decimal, as 0.1 + 0.2 is beside 0.3.
    """
    inner = thresholds[np.abs(thresholds) < LARGEST_FLOAT32]
    merged = inner[(inner % 0.5 != 0) & ~_is_at_edge(inner)]
    return bool(len(merged) > _MOST_CHANCE_THRESHOLDS * len(inner) or _is_decimal(merged).any())


def survives_rounding(thresholds: Array) -> bool:
    """Whether float32 is fine enough for a column, to judge by its ascending thresholds."""
    thresholds = thresholds[_is_ordinary(thresholds)]
    if (np.abs(thresholds) >= LARGEST_FLOAT32).any():
        return False
    inexact = thresholds[~_is_at_edge(thresholds)]
    if ((np.abs(inexact) >= _EXACT_INTEGERS) & (inexact % 0.5 == 0)).any():
        return False
    if len(thresholds) < 2:
        return True
    spacings = _spacings(thresholds)
    settled = (thresholds % (spacings / 2) == 0) | _is_decimal(thresholds) | _is_at_edge(thresholds)
    shares = np.where(settled, 0, spacings / np.gradient(thresholds))
    return bool(np.quantile(shares, 0.75) <= _MOST_DOUBTFUL_SHARE)


def _limits(thresholds: Array) -> Array:
    nearest = thresholds.astype(np.float32)
    likeliest = np.select(
        [_is_at_edge(thresholds) | _is_short_binary(thresholds), _is_decimal(thresholds)],
        [nearest, nearest.astype(str).astype(np.float64)],
        thresholds,
    )
    return np.where(likeliest <= thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)


def _is_ordinary(thresholds: Array) -> Array:
    """Mark the thresholds that do more than set infinite or missing values apart."""
    return np.asarray(np.abs(thresholds) < np.nextafter(LARGEST, 0))


def _spacings(thresholds: Array) -> Array:
    return np.asarray(np.spacing(np.abs(thresholds).astype(np.float32)), np.float64)


def _is_at_edge(thresholds: Array) -> Array:
    """Mark the thresholds whose next float64 rounds to another float32, so that no value is in doubt."""
    return np.asarray(thresholds.astype(np.float32) != np.nextafter(thresholds, np.inf).astype(np.float32))


def _is_short_binary(thresholds: Array) -> Array:
    """Mark the thresholds that end in 16 zero bits, as the middle of two integers or float32 does."""
    return np.asarray(thresholds.view(np.uint64) % 2**16 == 0)


def _is_decimal(thresholds: Array) -> Array:
    """Mark the thresholds that lie midway between two decimals short enough for float32 to tell apart."""
    halves = 2 * thresholds / 10 ** np.ceil(np.log10(_spacings(thresholds)))
    return np.asarray(np.abs(halves - np.round(halves)) < 1e-4)
