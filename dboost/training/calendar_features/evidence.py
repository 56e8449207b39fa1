"""Whether an effect repeats from one cycle to the others, by an analysis of variance.

Rows of one day share its weather and its news, so they are no independent evidence. The unit here is a *cell*: the
rows of one level, such as Friday, in one fold of whole cycles. An effect is real if the levels differ by much more
than the folds do within each level.

Floats are added one after another in a fixed order, which gives the same bits on every CPU.
"""

import math
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ordered_sum

FOLDS = 13
"""Cycles go to the folds in turn. This is a prime, so that no fold gets only Sundays, or only Decembers."""
_DECISIVE_RATIO, _DECISIVE_CELLS = 20, 6


def ratio(numerators: Array, denominators: Array) -> Array:
    """Divide, with 0 where the denominator is not positive."""
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.inf))


class Cells(NamedTuple):
    """Sums of gradients and hessians, each of shape (folds, levels, groups)."""

    gradients: Array
    hessians: Array

    def centred(self) -> "Cells":
        """Take out each group's own effect in each fold, which leaves how its levels differ."""
        steps = ratio(*(np.cumsum(sums, axis=1)[:, -1:] for sums in self))
        return Cells(self.gradients - self.hessians * steps, self.hessians)

    def evidence(self, least_gain: float) -> float:
        """Return by how many standard deviations the levels' effects beat chance, or 0 if they gain too little."""
        is_filled = self.hessians > 0
        folds = np.count_nonzero(is_filled, axis=0)
        sums, hessians = (np.cumsum(own, axis=0)[-1] for own in self)
        scales = ratio(folds > 1, hessians)  # A level that only one fold has cannot be seen to repeat.
        gain = ordered_sum(sums * sums * scales)
        if not gain > least_gain:
            return 0.0
        factors = np.sqrt(ratio(scales * folds, folds - 1))
        deviations = (self.gradients - ratio(sums, folds)) * is_filled * factors
        by_chance = np.cumsum(deviations * deviations, axis=0)[-1]
        chance = max(ordered_sum(by_chance), least_gain)
        if gain <= chance:
            return 0.0
        levels = int(np.count_nonzero(scales))
        spare_folds = int(folds[scales > 0].sum()) / levels - 1
        if gain > _DECISIVE_RATIO * chance and levels * spare_folds >= _DECISIVE_CELLS:
            return math.inf  # The cycles are nearly copies, which the approximation below would not reward.
        freedom = _free_levels(deviations / math.sqrt(chance), by_chance / chance, levels, spare_folds)
        # This is Fisher's normal approximation to the F distribution.
        variance = (1 + gain / chance / spare_folds) / (2 * freedom)
        return (math.sqrt(gain / chance) - 1) / math.sqrt(variance)


def _free_levels(deviations: Array, shares: Array, levels: int, spare_folds: float) -> float:
    """Count the degrees of freedom among the levels. The squared deviations, and their shares, add up to 1.

    There are fewer if a few levels have most of the noise (Satterthwaite), and if neighbours move together, as
    they do when the labels wander slowly (Bartlett).
    """
    concentration = ordered_sum(shares * shares) / (1 + 2 / spare_folds)
    correlation = max(0.0, ordered_sum(deviations[:, 1:] * deviations[:, :-1]))
    squared = correlation * correlation
    return max(1.0, (1 - squared) / (1 + squared) / max(concentration, 1 / max(1, levels - 1)))
