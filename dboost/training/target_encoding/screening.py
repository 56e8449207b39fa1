"""What a sample of the training rows says about copies, pairs of columns, slopes and the order of the rows."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dboost.kernels.hashing import mix_each
from dboost.kernels.jit import Array
from dboost.kernels.target_statistics import contrasts_of, slope_evidence
from dboost.learning.merging import ordered_sum
from dboost.learning.quantisation import Noise
from dboost.model.encodings import combine_keys
from dboost.training.target_encoding.codes import distinct_rows
from dboost.training.target_encoding.effects import Effects, FoldSums, Lag, number_parts
from dboost.training.target_encoding.folds import RandomFolds
from dboost.training.target_encoding.requests import Contrast, SampledRows

_PAIR_EVIDENCE = 4.0  # In units of noise.
_SLOPE_EVIDENCE = 4.5  # In standard deviations.
_MOST_SLOPES, _SLOPE_NAMES = 4, ("slope along {}", "bend along {}")
_CONFLICTS, _VARIETY = 0.01, 1.5
_MOST_PAIRED_COLUMNS, _MOST_PAIRS = 12, 12
_SORTED_BY_LABEL = 0.3  # The correlation between the gradients of neighbouring rows.


def _count_distinct(keys: Array) -> int:
    return len(distinct_rows(keys)[0])


def alike_rows_are_copies(contents: Array, labels: Array, categories: Array) -> bool:
    """Whether rows of equal features must share a fold, judged by the keys of some rows and of a category.

    They are separate observations if their labels differ, or if rows differ in little but their category.
    """
    rows, kinds = len(contents), _count_distinct(contents)
    conflicts = _count_distinct(mix_each(contents, labels)) - kinds
    return conflicts <= _CONFLICTS * (rows - kinds) and kinds >= _VARIETY * _count_distinct(categories)


@dataclass(frozen=True)
class Screening:
    rows: SampledRows
    columns: list[str]
    noise: Noise

    @cached_property
    def _keys(self) -> Mapping[str, Array]:
        return dict(zip(self.columns, np.ascontiguousarray(self.rows.keys.T), strict=True))

    def choose_pairs(self, among: Collection[str], large: Collection[str]) -> list[tuple[str, ...]]:
        """The pairs of columns that explain, out of fold, what the columns one by one leave unexplained.

        One of a pair must be `large`, because trees combine small columns well enough by themselves.
        """
        if len(among) < 2:
            return []
        gradients = self.rows.gradients
        gains = {name: self._examine(gradients, name)[0] for name in self.columns if name in among}
        chosen = sorted(gains, key=lambda name: -gains[name])[:_MOST_PAIRED_COLUMNS]
        for name in chosen:
            gradients = self._examine(gradients, name)[1]
        pairs = {
            pair: self._examine(gradients, *pair)[0]
            for pair in combinations([name for name in self.columns if name in chosen], 2)
            if pair[0] in large or pair[1] in large
        }
        best, least = sorted(pairs, key=lambda pair: -pairs[pair]), _PAIR_EVIDENCE * math.sqrt(len(gradients))
        return [pair for pair in pairs if pair in best[:_MOST_PAIRS] and pairs[pair] > least]

    def choose_slopes(self, column: str, features: Mapping[int, str]) -> list[tuple[Contrast, float]]:
        """The contrasts of these features that act most differently from one category to another.

        Each comes with the share of the variance that its slopes explain.
        """
        rows, codes = self.rows, distinct_rows(self._keys[column])[1]
        gradients = self._examine(rows.gradients, column)[1]
        bins = np.ascontiguousarray(rows.bins.T[list(features)])
        evidence, explained = slope_evidence(codes, rows.folds, bins, gradients, rows.hessians)
        explained[evidence <= _SLOPE_EVIDENCE] = 0.0
        shares, found = explained.max(axis=1), []
        for position in np.argsort(-shares, kind="stable")[: min(_MOST_SLOPES, np.count_nonzero(shares))]:
            (feature, name), which = list(features.items())[position], explained[position].argmax()
            by_bin = contrasts_of(bins[position])[which]
            contrast = Contrast(feature, by_bin, _SLOPE_NAMES[which].format(name))
            found.append((contrast, float(shares[position])))
        return found

    def is_sorted_by_label(self, positions: Array, columns: Sequence[str]) -> bool:
        """Whether neighbours in this order have alike labels even where their categories differ."""
        order = np.lexsort((combine_keys([self.rows.numbers.view(np.uint64)]), positions))
        keys = combine_keys([self._keys[name][order] for name in columns])
        gradients = self.rows.gradients[:, order]
        first, second = (x[:, keys[:-1] != keys[1:]] for x in (gradients[:, :-1], gradients[:, 1:]))
        return ordered_sum(first * second) > _SORTED_BY_LABEL * ordered_sum(first * first)

    def _examine(self, gradients: Array, *columns: str) -> tuple[float, Array]:
        """The gain of these columns together, and the gradients that would be left after their effects."""
        keys = [self._keys[name] for name in columns]
        firsts, codes = distinct_rows(combine_keys(keys))
        cells = codes * RandomFolds.count + self.rows.folds
        parts = number_parts([own[firsts] for own in keys])
        total, left, shape = 0.0, gradients.copy(), (len(firsts), RandomFolds.count)
        for gradient, hessian in zip(left, self.rows.hessians, strict=True):
            sums = (np.bincount(cells, x, math.prod(shape)).reshape(shape) for x in (gradient, hessian))
            effects = Effects(FoldSums(*sums), Lag.OTHER_FOLDS, self.noise, parts)
            gain, smoothing = effects.best_smoothing()
            if gain > 0:
                total += gain
                gradient += hessian * effects.steps(smoothing)[codes, self.rows.folds]
        return total, left
