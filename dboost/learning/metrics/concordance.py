"""Harrell's concordance, from merged integer counts of the rows by their time and their predicted time.

Two rows are *comparable* if one had its event before the other's time, or at the time at which the other was
censored. The concordance is the share of such pairs whose predictions are in the same order. Equal predictions
count half.
"""

import math
from dataclasses import dataclass

import numpy as np

from dboost.kernels.elementary import exp_each
from dboost.kernels.jit import Array
from dboost.kernels.survival import count_concordant
from dboost.learning.merging import ordered_sum
from dboost.learning.metrics.base import BuiltInMetric
from dboost.learning.metrics.curves import ScoreHistogram
from dboost.learning.rows import Rows

_MOST_EXACT_CELLS, _MOST_TIMES, _GRID_KEYS = 2**16, 2**16, 512
_EXACT_SHIFTS = (16, 0)  # Times lose as many bits as they do in a `ScoreHistogram`.
_NO_SIGN = np.uint64(2**63 - 1)


@dataclass(frozen=True)
class TimeGrid:
    """The weight of censored and of observed rows in each cell, which is a time and a predicted time.

    If there are too many cells, both lose as few low bits as leave `_GRID_KEYS` of each. More rows never need
    fewer bits lost, so the result does not depend on the order of merging.
    """

    keys: Array
    """Shape (2, cells): the bits of both times, which sort as the times do. The first line ascends."""
    weights: Array
    """Shape (cells, 2)."""
    shifts: tuple[int, ...]

    @classmethod
    def of(cls, keys: Array, weights: Array, shifts: tuple[int, ...] = _EXACT_SHIFTS) -> "TimeGrid":
        grid = cls._summed(keys, weights, shifts)
        if shifts == _EXACT_SHIFTS and len(grid.weights) <= _MOST_EXACT_CELLS:
            return grid
        wanted = tuple(max(shift, _shift_for(line)) for shift, line in zip(shifts, grid.keys, strict=True))
        return grid if wanted == shifts else cls._summed(grid.keys, grid.weights, wanted)

    @classmethod
    def _summed(cls, keys: Array, weights: Array, shifts: tuple[int, ...]) -> "TimeGrid":
        (times, time_ranks), (predictions, ranks) = (
            np.unique(line >> shift << shift, return_inverse=True)
            for line, shift in zip(keys, shifts, strict=True)
        )
        cells, positions = np.unique(time_ranks * len(predictions) + ranks, return_inverse=True)
        sums = np.zeros((len(cells), 2), np.int64)
        for kind in range(2):
            np.add.at(sums[:, kind], positions, weights[:, kind])
        cell_keys = np.stack([times[cells // len(predictions)], predictions[cells % len(predictions)]])
        return cls(cell_keys, sums, shifts)

    def __add__(self, other: "TimeGrid") -> "TimeGrid":
        keys, weights = np.hstack([self.keys, other.keys]), np.vstack([self.weights, other.weights])
        return TimeGrid.of(keys, weights, tuple(map(max, self.shifts, other.shifts)))


def _shift_for(keys: Array) -> int:
    """Return how many low bits must go to leave at most `_GRID_KEYS` distinct keys."""
    keys = np.sort(keys)
    # Neighbours stay apart while the highest bit in which they differ survives.
    differences = np.sort(keys[1:] ^ keys[:-1])
    return int(differences[-_GRID_KEYS]).bit_length() if len(differences) >= _GRID_KEYS else 0


class Concordance(BuiltInMetric):
    higher_is_better = True
    most_bytes = 32 * _GRID_KEYS**2 + 24 * _MOST_TIMES
    """How large a partial result can become."""

    def partial(self, rows: Rows) -> tuple[TimeGrid, ScoreHistogram]:
        weights = self.context.integer_weights(rows)
        is_observed = rows.targets[-1] != 0
        keys = np.stack([rows.labels + 0.0, exp_each(rows.scores[0])]).view(np.uint64)
        grid = TimeGrid.of(keys, np.column_stack([weights * ~is_observed, weights * is_observed]))
        return grid, ScoreHistogram.of(rows.labels, is_observed, weights, _MOST_TIMES)

    def finish(self, total: tuple[TimeGrid, ScoreHistogram]) -> float:
        """Where the grid has merged times, the finer histogram says how many of their pairs are comparable."""
        grid, fine = total
        times, starts = np.unique(grid.keys[0], return_index=True)
        ranks = np.unique(~grid.keys[1], return_inverse=True)[1]
        later, alongside = count_concordant(np.append(starts, len(ranks)), ranks, grid.weights * 1.0)

        merged_into = np.searchsorted(times, fine.keys & _NO_SIGN, "right") - 1
        firsts = np.searchsorted(merged_into, np.arange(len(times)))
        lasts = np.append(firsts[1:], len(merged_into)) - 1
        up_to, (censored, observed) = np.cumsum(fine.weights, axis=0), fine.weights.T * 1.0
        censored_after, observed_after = (up_to[lasts[merged_into]] - up_to).T
        with_censored = np.bincount(merged_into, observed * (censored + censored_after))
        with_observed = observed * observed_after

        # Of the pairs in one merged time, those with a censored row are taken to be as concordant as all pairs of
        # an event and a censored row there, and those of two events to be so by chance.
        all_alongside = np.add.reduceat(grid.weights, starts).astype(np.float64).prod(axis=1)
        shares = with_censored / np.maximum(all_alongside, 1.0)
        concordant = ordered_sum(later + alongside * shares) + ordered_sum(with_observed) / 2
        comparable = ordered_sum(observed * (censored + (up_to[-1] - up_to).sum(axis=1)))
        return concordant / comparable if comparable else math.nan
