"""Which rows a round learns from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dboost.kernels.elementary import exp_each
from dboost.kernels.gradients import count_times_drawn
from dboost.kernels.jit import Array
from dboost.learning.randomness import stream

_SIZE_SHIFT = 19  # This leaves a float32's exponent and four bits of its mantissa.
# This is multiplied by the share. Without a floor, a row of tiny gradient would weigh too much when drawn.
_LEAST_CHANCE = 0.25


@dataclass(frozen=True)
class RowSampler:
    """Turns a random number for each row into the factor on its weight, which is 0 if it is not drawn."""

    method: str = "uniform"
    share: float = 1.0
    seed: int = 0

    @property
    def takes_all_rows(self) -> bool:
        return self.share == 1 and self.method != "bootstrap"

    @property
    def needs_gradients(self) -> bool:
        return self.method == "gradient"

    def stream(self, number: int) -> np.uint64:
        """Return the seed of this round's random numbers."""
        return stream("rows", self.seed, number)

    @cached_property
    def times_by_draw(self) -> Array:
        """How often a row is drawn, as `count_times_drawn` takes it. With replacement that is Poisson."""
        if self.method == "uniform":
            return np.array([[0.0, 1.0], [self.share, -1.0]])
        chances = np.cumprod([exp_each(np.array([-self.share]))[0], *(self.share / np.arange(1, 16))])
        return np.column_stack([np.cumsum(chances), np.ones(len(chances))])

    def times_drawn(self, draws: Array) -> Array:
        """Replace each row's draw by how often the row is drawn."""
        count_times_drawn(draws, self.times_by_draw)
        return draws

    def factors_by_gradient(self, draws: Array, grad_hess: Array, certain_size: float) -> Array:
        """Rows are drawn in proportion to their gradients and weighted by 1 / chance, so sums stay unbiased."""
        chances = self._chances(_sizes(grad_hess).astype(np.float64), certain_size)
        return (draws < chances) / chances

    def certain_size(self, counts: Array) -> float:
        """The size of gradient from which rows are always drawn, given what `count_sizes` found in all rows."""
        bins = np.flatnonzero(counts)
        sizes = ((2 * bins + 1) << _SIZE_SHIFT - 1).astype(np.int32).view(np.float32).astype(np.float64)
        low, high = sizes[0] / 2, sizes[-1] / self.share * 2
        for _ in range(24):
            middle = float(np.sqrt(low * high))
            too_many = np.cumsum(counts[bins] * self._chances(sizes, middle))[-1] > self.share * counts.sum()
            low, high = (middle, high) if too_many else (low, middle)
        return float(low)

    def _chances(self, sizes: Array, certain_size: float) -> Array:
        return np.clip(sizes / certain_size, self.share * _LEAST_CHANCE, 1.0)


def count_sizes(grad_hess: Array, weights: Array) -> Array:
    """A histogram of the gradients' sizes over the rows of positive weight, in bins that are 4% wide."""
    sizes = _sizes(grad_hess)[weights > 0]
    return np.bincount(sizes.view(np.int32) >> _SIZE_SHIFT, minlength=2 ** (31 - _SIZE_SHIFT))


def _sizes(grad_hess: Array) -> Array:
    """Each row's float32 sum of absolute gradients, from an array of shape (outputs, rows, 2)."""
    sizes: Array = np.abs(grad_hess[0, :, 0])
    for others in grad_hess[1:]:
        sizes += np.abs(others[:, 0])
    return sizes
