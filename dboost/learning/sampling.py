"""Which rows a round learns from. Each function turns the rows' draws into the factors on their weights."""

import numpy as np

from dboost.kernels.elementary import exp_each
from dboost.kernels.jit import Array

_SIZE_SHIFT = 19  # Leaves a float32's exponent and four bits of its mantissa.
LEAST_CHANCE = 0.25  # Of the share. Without a floor, a row of tiny gradient would weigh too much when drawn.


def uniform_factors(draws: Array, share: float) -> Array:
    return np.less(draws, share, out=draws)


def bootstrap_factors(draws: Array, share: float) -> Array:
    """How often each row is drawn with replacement, which for many rows is Poisson with mean `share`."""
    chances = np.cumprod([exp_each(np.array([-share]))[0], *(share / np.arange(1, 16))])
    return np.searchsorted(np.cumsum(chances), draws, side="right").astype(np.float64)


FACTORS = {"uniform": uniform_factors, "bootstrap": bootstrap_factors}


def gradient_sizes(grad_hess: Array) -> Array:
    """Each row's float32 sum of absolute gradients, from `grad_hess` of shape (outputs, rows, 2)."""
    sizes: Array = np.abs(grad_hess[0, :, 0])
    for others in grad_hess[1:]:
        sizes += np.abs(others[:, 0])
    return sizes


def count_sizes(sizes: Array) -> Array:
    """A histogram that merges, in bins 4% wide."""
    return np.bincount(sizes.view(np.int32) >> _SIZE_SHIFT, minlength=2 ** (31 - _SIZE_SHIFT))


def certain_size(counts: Array, share: float) -> float:
    """The size from which rows are always drawn, such that `share` of all rows are expected."""
    bins = np.flatnonzero(counts)
    sizes = ((2 * bins + 1) << _SIZE_SHIFT - 1).astype(np.int32).view(np.float32).astype(np.float64)
    low, high = sizes[0] / 2, sizes[-1] / share * 2
    for _ in range(24):
        middle = float(np.sqrt(low * high))
        too_many = np.cumsum(counts[bins] * _chances(sizes, middle, share))[-1] > share * counts.sum()
        low, high = (middle, high) if too_many else (low, middle)
    return float(low)


def gradient_factors(draws: Array, sizes: Array, certain: float, share: float) -> Array:
    """Rows are drawn in proportion to their size and weighted by 1 / chance, so that sums stay unbiased."""
    chances = _chances(sizes.astype(np.float64), certain, share)
    return (draws < chances) / chances


def _chances(sizes: Array, certain: float, share: float) -> Array:
    return np.clip(sizes / certain, share * LEAST_CHANCE, 1.0)
