"""Metrics that are weighted means over rows or over queries."""

import math

import numpy as np

from dboost.kernels.elementary import log_each
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.metrics.base import BuiltInMetric
from dboost.learning.queries import MEASURES, Queries
from dboost.learning.rows import Rows
from dboost.model.links import INVERSE_LINKS

Mean = tuple[ExactSum, ExactSum]


class MeanMetric(BuiltInMetric):
    higher_is_better = False

    def each(self, rows: Rows) -> Array:
        raise NotImplementedError

    def partial(self, rows: Rows) -> Mean:
        return ExactSum.of(self.each(rows), rows.weights), ExactSum.of(rows.weights)

    def finish(self, total: Mean) -> float:
        return total[0] / total[1]

    def response(self, rows: Rows) -> Array:
        return INVERSE_LINKS[self.context.objective.link](rows.scores)


class OwnLoss(MeanMetric):
    def each(self, rows: Rows) -> Array:
        return self.context.objective.losses(rows)

    def finish(self, total: Mean) -> float:
        return self.context.objective.report(super().finish(total))


class LogLoss(MeanMetric):
    def each(self, rows: Rows) -> Array:
        chances = self.response(rows)[rows.labels.astype(np.intp), np.arange(len(rows))]
        return -log_each(np.maximum(chances, 1e-300))


class MeanAbsoluteError(MeanMetric):
    def each(self, rows: Rows) -> Array:
        return np.abs(self.response(rows)[-1] - rows.labels)  # type: ignore[no-any-return]


class RootSquaredError(MeanMetric):
    def each(self, rows: Rows) -> Array:
        return np.square(self.response(rows)[-1] - rows.labels)  # type: ignore[no-any-return]

    def finish(self, total: Mean) -> float:
        return math.sqrt(super().finish(total))


class Accuracy(MeanMetric):
    higher_is_better = True

    def each(self, rows: Rows) -> Array:
        if len(rows.scores) == 1:  # A soft label gives the chance that the chosen class is right.
            return np.asarray(np.abs((rows.scores[0] <= 0) - rows.labels))
        return np.asarray(np.equal(rows.scores.argmax(axis=0), rows.labels))


class Brier(MeanMetric):
    """The squared error of the chance of the second class. With more classes it is summed over all of them."""

    def each(self, rows: Rows) -> Array:
        chances = self.response(rows)
        if len(chances) == 2:
            return np.asarray(np.square(chances[1] - rows.labels))
        chances[rows.labels.astype(np.intp), np.arange(len(rows))] -= 1
        return np.asarray(np.square(chances).cumsum(axis=0)[-1])  # `cumsum` adds in one order on every CPU.


class WeightedPercentageError(MeanAbsoluteError):
    """The absolute errors as a share of the absolute labels, both summed."""

    def partial(self, rows: Rows) -> Mean:
        return ExactSum.of(self.each(rows), rows.weights), ExactSum.of(np.abs(rows.labels), rows.weights)


class Coverage(MeanMetric):
    """The share of the labels from the lowest predicted quantile to the highest, or up to the only one."""

    higher_is_better = True

    def each(self, rows: Rows) -> Array:
        quantiles = self.response(rows)
        lowest = quantiles[0] if len(quantiles) > 1 else -np.inf
        return np.asarray((lowest <= rows.labels) & (rows.labels <= quantiles[-1]))


class ExplainedVariance(BuiltInMetric):
    """R². Labels are centred on a typical one first, so that a large offset does not cancel the variance."""

    higher_is_better = True

    def partial(self, rows: Rows) -> tuple[ExactSum, ...]:
        centred = rows.labels - self.context.typical_label
        moments = ExactSum.of(centred, rows.weights), ExactSum.of(np.square(centred), rows.weights)
        return *RootSquaredError(self.name, self.context).partial(rows), *moments

    def finish(self, total: tuple[ExactSum, ...]) -> float:
        errors, weight, first, second = total
        variance = second / weight - (first / weight) ** 2
        return 1 - errors / weight / variance if variance > 0 else math.nan


class RankingMetric(MeanMetric):
    """A ranking metric is named "ndcg" or "map", or "ndcg@K" or "map@K" to count only each query's first K rows."""

    higher_is_better = True

    def partial(self, rows: Rows) -> Mean:
        measure, _, top = self.name.partition("@")
        queries = Queries(rows)
        weights = queries.weights
        return ExactSum.of(MEASURES[measure](queries, int(top or len(rows))), weights), ExactSum.of(weights)
