"""Taking out of a sample's gradients what would hide a calendar effect, or pass for one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ordered_sum
from dboost.training.calendar_features.evidence import ratio

_LEAST_WINDOW_ROWS = 6
_SWEEPS = 3
_LEAST_GAIN = 3.0  # A feature's effect is taken out if it gains this many times what chance would.


class Grouping(NamedTuple):
    """Rows divided into groups, such as the bins of a feature."""

    codes: Array
    hessians: Array
    """Each group's sum of hessians."""

    @classmethod
    def of(cls, codes: Array, hessians: Array) -> "Grouping":
        codes = codes.astype(np.intp, copy=False)
        return cls(codes, np.bincount(codes, hessians))

    def means(self, weighted: Array) -> Array:
        """Return each group's mean of some values that are multiplied by the rows' hessians."""
        return ratio(np.bincount(self.codes, weighted), self.hessians)

    def gain(self, means: Array) -> float:
        """Return what these means gain for each group that has rows."""
        return ordered_sum(means * means * self.hessians) / max(1, int(np.count_nonzero(self.hessians)))


def additive_effects(gradients: Array, hessians: Array, groupings: Sequence[Grouping]) -> dict[int, Array]:
    """Backfit the groupings that beat chance. Returns what each explains of the gradients, by its position."""
    left, effects, hessian = gradients.copy(), dict[int, Array](), ordered_sum(hessians)
    by_chance = ordered_sum(left * left) / hessian
    for _ in range(_SWEEPS):
        for index, grouping in enumerate(groupings):
            means = grouping.means(left)
            if index in effects or grouping.gain(means) > _LEAST_GAIN * by_chance:
                left -= (step := hessians * means.take(grouping.codes))
                effects[index] = effects.get(index, 0.0) + step
                by_chance = ordered_sum(left * left) / hessian
    return effects


class Trend:
    """The slow movement of the gradients of rows that are in the order of their clocks.

    It is a line, plus a moving average over whole cycles, which has nothing of an effect that repeats in each.
    """

    def __init__(self, clocks: Array, hessians: Array, cycle_minutes: int, levels: Grouping) -> None:
        # Dates that stand for "never", such as 1900-01-01, must not count as a part of the period.
        early, late = (int(clocks[index]) for index in (len(clocks) // 10, -1 - len(clocks) // 10))
        spread = late - early
        self.cycles = spread / 0.8 / cycle_minutes
        """About how many cycles the rows span."""
        window = cycle_minutes * max(1, math.ceil(_LEAST_WINDOW_ROWS * self.cycles / len(clocks)))
        starts = np.maximum(np.minimum(clocks - window // 2, clocks[-1] + 1 - window), clocks[0])
        self._bounds = clocks.searchsorted(starts), clocks.searchsorted(starts + window)
        self._hessians, self._window_hessians = hessians, self._in_windows(hessians)
        self._times = (clocks.clip(early - spread, late + spread) - early).astype(np.float64)
        # The slope is measured within the levels, so that their own effects do not tilt it.
        self._within = self._times - levels.means(self._times * hessians).take(levels.codes)
        self._spread = ordered_sum(self._within * self._within * hessians)

    def removed_from(self, gradients: Array) -> Array:
        slope = ordered_sum(gradients * self._within) / self._spread if self._spread > 0 else 0.0
        left = gradients - slope * self._times * self._hessians
        return np.asarray(left - self._hessians * ratio(self._in_windows(left), self._window_hessians))

    def _in_windows(self, values: Array) -> Array:
        running = np.zeros(len(values) + 1)
        np.cumsum(values, out=running[1:])
        return np.asarray(running.take(self._bounds[1]) - running.take(self._bounds[0]))
