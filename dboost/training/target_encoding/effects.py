"""The arithmetic of target statistics, for one output.

A category's *effect* is its smoothed Newton step from the base score. For squared error that is its mean label
less the overall mean; the same definition serves weights, offsets, classes and every other objective. A
training row gets the effect that other folds show, so it never sees its own label. The effect of a pair of
categories is the step that remains after the effects of its two parts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.target_statistics import fit_main_effects, score_effects
from dboost.learning.merging import ordered_sum
from dboost.learning.quantisation import Noise

SMOOTHINGS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)  # These are numbers of rows.

_MAIN_EFFECT_SMOOTHING, _WELL_MEASURED = 30.0, 100.0  # These are numbers of rows too.


class Lag(IntEnum):
    """Whether a fold sees all the others, those before it, or those before its predecessor."""

    OTHER_FOLDS, EARLIER, EARLIER_WITH_GAP = 0, 1, 2


def seen_by_each(sums: Array, lag: Lag) -> Array:
    """From shape (categories, folds) to (categories, folds + 1): what each fold sees, and last the totals."""
    running = np.cumsum(sums, axis=1)
    totals = running[:, -1:]
    if lag == Lag.OTHER_FOLDS:
        return np.concatenate([totals - sums, totals], axis=1)
    return np.concatenate([np.zeros_like(sums[:, :lag]), running[:, :-lag], totals], axis=1)


def number_parts(keys: Sequence[Array]) -> Array | None:
    """Return the `parts` that `Effects` takes, from the keys of a pair's two columns. One column gives None."""
    return np.stack([np.unique(own, return_inverse=True)[1] for own in keys]) if len(keys) > 1 else None


class Agreement(NamedTuple):
    """How well effects predict the gradients of rows that they have not seen."""

    covariance: float = 0.0
    """The sum of each row's effect times its negative gradient."""
    variance: float = 0.0
    """The sum of each row's squared effect times its hessian."""

    @property
    def gain(self) -> float:
        """Twice the loss that adding the effects would remove."""
        return 2 * self.covariance - self.variance

    def is_below(self, share: float, dispersion: float) -> bool:
        """Whether the rows show less than this share of the effects, by more than two standard errors."""
        return self.covariance + 2 * math.sqrt(dispersion * self.variance) < share * self.variance


@dataclass(frozen=True)
class FoldSums:
    """The sums of gradients and of hessians, each of shape (categories, folds)."""

    gradients: Array
    hessians: Array

    def centred(self) -> "FoldSums":
        """Subtract each fold's own mean step, so that a drift of all labels counts for no category."""
        gradients, hessians = (np.cumsum(x, axis=0)[-1] for x in (self.gradients, self.hessians))
        means = np.divide(gradients, hessians, out=np.zeros_like(gradients), where=hessians > 0)
        return FoldSums(self.gradients - self.hessians * means, self.hessians)


class Effects:
    """One output's effects, as each fold sees them.

    For pairs, `parts` has shape (2, categories) and numbers the values of each of the two columns from 0.
    """

    def __init__(self, sums: FoldSums, lag: Lag, noise: Noise, parts: Array | None = None) -> None:
        self._own, self._noise = sums, noise
        self._seen = FoldSums(seen_by_each(sums.gradients, lag), seen_by_each(sums.hessians, lag))
        self._parts = parts
        self._main = np.zeros_like(self._seen.gradients)
        if parts is not None:
            smoothing = _MAIN_EFFECT_SMOOTHING * noise.hessian
            fit_main_effects(self._seen.gradients, self._seen.hessians, parts, smoothing, self._main)
            self._own = self._after_main(sums, slice(-1))
            self._seen = self._after_main(self._seen, slice(None))

    def _after_main(self, sums: FoldSums, folds: slice) -> FoldSums:
        return FoldSums(sums.gradients + sums.hessians * self._main[:, folds], sums.hessians)

    def best_smoothing(self) -> tuple[float, float]:
        """Return the best gain in units of noise, and the smoothing that gives it, as an added hessian."""
        smoothings = [rows * self._noise.hessian for rows in SMOOTHINGS]
        return max((self.agreement(x).gain / self._noise.dispersion, x) for x in smoothings)

    def agreement(self, smoothing: float) -> Agreement:
        """Measure how well the effects predict the training rows of the folds that they have not seen."""
        own, seen = self._own, self._seen
        sums = score_effects(own.gradients, own.hessians, seen.gradients, seen.hessians, smoothing)
        return Agreement(*sums)

    def agreement_with(self, others: FoldSums, smoothing: float) -> Agreement:
        """Measure how well the effects predict other rows, whose sums are given as one fold."""
        own = self._after_main(others, slice(-1, None)).centred()
        gradients, hessians = self._seen.gradients[:, -1:].copy(), self._seen.hessians[:, -1:].copy()
        return Agreement(*score_effects(own.gradients, own.hessians, gradients, hessians, smoothing))

    def steps(self, smoothing: float) -> Array:
        """Return effects of shape (categories, folds + 1). The last column, from all rows, is the model's."""
        steps: Array = -self._seen.gradients / (self._seen.hessians + smoothing)
        if self._parts is not None:
            # A pair that has most of the rows of one of its parts tells no more than that part. Its step is
            # nearly zero, and is made exactly so, or trees could still use it to recognise the other part.
            hessians = self._seen.hessians[:, -1]
            is_most = np.any([2 * hessians > np.bincount(x, hessians)[x] for x in self._parts], axis=0)
            is_most &= hessians > _WELL_MEASURED * self._noise.hessian
            squares = np.square(steps)
            is_small = squares * ordered_sum(hessians) < ordered_sum(hessians * squares[:, -1])
            steps[is_most[:, None] & is_small] = 0.0
        return steps
