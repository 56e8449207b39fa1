"""Target statistics: what a category says about the label, without a row ever seeing its own.

A category's statistic is its smoothed Newton step from the base score. For squared error that is its mean label
less the overall mean; the same definition serves weights, offsets, classes and every other objective. Rows fall
into `FOLDS` folds by hash, and a training row gets the statistic of the other folds. Copies of a row share a
fold, or each would see its label in the others.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dboost.kernels.hashing import mix_each
from dboost.kernels.jit import Array
from dboost.kernels.statistics import out_of_fold_gain
from dboost.model.encodings import combine_keys

FOLDS = 10
MOST_OUTPUTS = 8
"""Only this many outputs get statistics, which bounds the features that a column turns into."""

_SMOOTHINGS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0)  # In rows.
_EVIDENCE = 6.0  # The out-of-fold gain, in units of noise, that chance reaches about once in a hundred.
_PAIR_EVIDENCE = 4.0
_CONFLICTS, _VARIETY = 0.01, 1.5
_MOST_PAIRED_COLUMNS, _MOST_PAIRS = 12, 12


@dataclass(frozen=True)
class Noise:
    """What a typical training row brings, in the units of stored gradients."""

    hessian: float
    dispersion: float
    """Squared gradient per unit of hessian: the gain that one free parameter makes by chance."""


@dataclass(frozen=True)
class FoldSums:
    """One output's sums, of shape (categories, folds)."""

    gradients: Array
    hessians: Array

    def best_smoothing(self, noise: Noise) -> tuple[float, float]:
        """The gain out of fold in units of noise, and the hessian to add to every category's that gives it."""
        smoothings = [rows * noise.hessian for rows in _SMOOTHINGS]
        return max(
            (out_of_fold_gain(self.gradients, self.hessians, x) / noise.dispersion, x) for x in smoothings
        )

    def steps(self, smoothing: float) -> Array:
        """Float32 of shape (categories, folds + 1): for each fold from the others, and last from all."""
        gradients, hessians = (_all_but_each(sums) for sums in (self.gradients, self.hessians))
        return (-gradients / (hessians + smoothing)).astype(np.float32)


def _all_but_each(sums: Array) -> Array:
    totals = np.cumsum(sums, axis=1)[:, -1:]
    return np.concatenate([totals - sums, totals], axis=1)


def is_informative(gain: float) -> bool:
    return gain > _EVIDENCE


def alike_rows_are_copies(contents: Array, labels: Array, categories: Array) -> bool:
    """Whether rows of equal features must share a fold, judged by the keys of some rows and of a category.

    They are separate observations if their labels differ, or if the category is about all there is to a row.
    """
    rows, kinds = len(contents), len(np.unique(contents))
    conflicts = len(np.unique(mix_each(contents, (labels + 0.0).view(np.uint64)))) - kinds
    return conflicts <= _CONFLICTS * (rows - kinds) and kinds >= _VARIETY * len(np.unique(categories))


@dataclass(frozen=True)
class CategorySample:
    """Some training rows, in order."""

    keys: Mapping[str, Array]
    folds: Array
    gradients: Array
    """Shape (outputs, rows), like the hessians."""
    hessians: Array


def choose_pairs(sample: CategorySample, large: Collection[str], noise: Noise) -> list[tuple[str, ...]]:
    """The pairs of columns that explain, out of fold, what the columns one by one leave unexplained.

    One of a pair must be `large`, because trees combine small columns well enough by themselves.
    """
    gradients = sample.gradients.copy()

    def examine(*columns: str) -> tuple[float, Array]:
        """The gain of these columns together, and what their steps would add to the gradients."""
        cells = _cells(combine_keys([sample.keys[name] for name in columns]), sample.folds)
        total, changes, size = 0.0, np.zeros_like(gradients), (cells.max() // FOLDS + 1) * FOLDS
        for gradient, hessian, change in zip(gradients, sample.hessians, changes, strict=True):
            sums = FoldSums(*(np.bincount(cells, x, size).reshape(-1, FOLDS) for x in (gradient, hessian)))
            gain, smoothing = sums.best_smoothing(noise)
            if gain > 0:
                total, change[:] = total + gain, hessian * sums.steps(smoothing)[:, :FOLDS].ravel()[cells]
        return total, changes

    gains = {name: examine(name)[0] for name in sample.keys}
    columns = sorted(gains, key=lambda name: -gains[name])[:_MOST_PAIRED_COLUMNS]
    for name in columns:
        gradients += examine(name)[1]
    pairs = {
        pair: examine(*pair)[0]
        for pair in combinations([name for name in sample.keys if name in columns], 2)
        if pair[0] in large or pair[1] in large
    }
    best = sorted(pairs, key=lambda pair: -pairs[pair])[:_MOST_PAIRS]
    return [
        pair for pair in pairs if pair in best and pairs[pair] > _PAIR_EVIDENCE * math.sqrt(len(gradients))
    ]


def _cells(keys: Array, folds: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1] * FOLDS + folds
