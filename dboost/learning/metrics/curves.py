"""Areas under the ROC and precision-recall curves, from merged integer histograms of the scores."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.sums import merge_tallies, tag_scores
from dboost.learning.metrics.base import BuiltInMetric
from dboost.learning.rows import Rows
from dboost.model.links import INVERSE_LINKS, MULTI_LABEL

_ROW_BITS = 16
_MOST_KEYS = 2**16
_KEYS_OF_ALL_CLASSES, _LEAST_KEYS = 2**20, 2**11  # Many classes share one budget, of 24 bytes a key.


@dataclass(frozen=True)
class ScoreHistogram:
    """The weight of negative and of positive rows at each score, ascending.

    Scores lose as few low bits as leave at most `most_keys` of them. More rows never need fewer bits lost,
    so the result does not depend on the order of merging.
    """

    keys: Array
    weights: Array
    shift: int
    most_keys: int

    @classmethod
    def of(cls, scores: Array, positive: Array, weights: Array, most_keys: int) -> "ScoreHistogram":
        """Sum the integer weights of at most 2 ** 16 rows by score. `positive` is a share of each weight."""
        tagged = np.sort(tag_scores(np.ascontiguousarray(scores)))
        order = tagged.astype(np.uint16)
        split = np.empty((len(order), 2), np.int64)
        split[:, 1] = (weights * positive).take(order)
        split[:, 0] = weights.take(order) - split[:, 1]
        return cls(*merge_tallies(tagged, split, len(order), _ROW_BITS), _ROW_BITS, most_keys)._within_limit()

    def __add__(self, other: "ScoreHistogram") -> "ScoreHistogram":
        shift = max(self.shift, other.shift)
        both = np.concatenate([self.keys, other.keys]), np.concatenate([self.weights, other.weights])
        # Each run is still ascending at the coarser shift, but the two compare only once both are cut.
        keys, weights = merge_tallies(both[0] >> shift << shift, both[1], len(self.keys), shift)
        return ScoreHistogram(keys, weights, shift, self.most_keys)._within_limit()

    def _within_limit(self) -> "ScoreHistogram":
        keys, weights, shift, most = self.keys, self.weights, self.shift, self.most_keys
        if len(keys) > most:
            # Neighbours stay apart while the highest bit in which they differ survives.
            shift = int(np.partition(keys[1:] ^ keys[:-1], -most)[-most]).bit_length()
            keys, weights = merge_tallies(keys, weights, len(keys), shift)
        if most < _MOST_KEYS:  # These are views, which would keep the longer arrays of every class alive.
            keys, weights = keys.copy(), weights.copy()
        return ScoreHistogram(keys, weights, shift, most)


class CurveMetric(BuiltInMetric):
    """An area under a curve. With many classes or labels, it is the mean over those that are present and absent."""

    higher_is_better = True

    def area(self, negatives: Array, positives: Array) -> float:
        raise NotImplementedError

    def partial(self, rows: Rows) -> dict[int, ScoreHistogram]:
        return self._histograms(rows, None)

    def _histograms(self, rows: Rows, only: int | None) -> dict[int, ScoreHistogram]:
        """Sum the weights by score for one class. By default that is the second of two, or each of many."""
        weights = self.context.integer_weights(rows)
        if len(rows.scores) == 1:
            if only == 0:
                return {0: ScoreHistogram.of(-rows.scores[0], 1 - rows.labels, weights, self._keys_for(1))}
            return {1: ScoreHistogram.of(rows.scores[0], rows.labels, weights, self._keys_for(1))}
        if self.context.objective.link == MULTI_LABEL:
            labelled = enumerate(zip(rows.scores, rows.targets, strict=True))
            most_keys = self._keys_for(len(rows.scores))
            return {
                i: ScoreHistogram.of(scores, labels, weights, most_keys) for i, (scores, labels) in labelled
            }
        probabilities = INVERSE_LINKS[self.context.objective.link](rows.scores)
        codes = range(len(probabilities)) if only is None else [only]
        most_keys = self._keys_for(len(codes))
        return {
            code: ScoreHistogram.of(_odds(probabilities[code]), rows.labels == code, weights, most_keys)
            for code in codes
        }

    def finish(self, total: dict[int, ScoreHistogram]) -> float:
        sums = [x.weights.T for x in total.values() if x.weights.any(axis=0).all()]
        return math.fsum(self.area(*weights) for weights in sums) / len(sums) if sums else math.nan

    @property
    def most_bytes(self) -> int:
        """How large a partial result can become."""
        return 24 * (outputs := self.context.objective.outputs) * self._keys_for(outputs)

    def _keys_for(self, curves: int) -> int:
        return min(_MOST_KEYS, max(_LEAST_KEYS, _KEYS_OF_ALL_CLASSES // curves // self.context.segments))


def _odds(probabilities: Array) -> Array:
    """Odds keep probabilities near 1 apart when low bits are lost."""
    return np.asarray(probabilities / np.maximum(1 - probabilities, 1e-300))


def _weighted_mean(values: Array, weights: Array) -> float:
    return float(np.cumsum(values * weights)[-1] / weights.sum())  # `cumsum` adds in one order on every CPU.


class RocArea(CurveMetric):
    def area(self, negatives: Array, positives: Array) -> float:
        return _weighted_mean((np.cumsum(negatives) - negatives / 2) / negatives.sum(), positives)


class AveragePrecision(CurveMetric):
    def partial(self, rows: Rows) -> dict[int, ScoreHistogram]:
        return self._histograms(rows, self.context.positive.code)

    def finish(self, total: dict[int, ScoreHistogram]) -> float:
        if list(total) == [1]:
            first, second = total[1].weights.sum(axis=0)
            self.context.positive.check_default(first, second, self.name)
        return super().finish(total)

    def area(self, negatives: Array, positives: Array) -> float:
        found, chosen = np.cumsum(positives[::-1]), np.cumsum((positives + negatives)[::-1])
        return _weighted_mean(found / np.maximum(chosen, 1), positives[::-1])
