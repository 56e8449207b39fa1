"""Metrics that are weighted means over queries."""

from dboost.learning.merging import ExactSum
from dboost.learning.metrics.means import Mean, MeanMetric
from dboost.learning.queries import MEASURES, Queries
from dboost.learning.rows import Rows


class RankingMetric(MeanMetric):
    """A ranking metric is named "ndcg" or "map", or "ndcg@K" or "map@K" to count only each query's first K rows."""

    higher_is_better = True

    def partial(self, rows: Rows) -> Mean:
        measure, _, top = self.name.partition("@")
        queries = Queries(rows)
        weights = queries.weights
        return ExactSum.of(MEASURES[measure](queries, int(top or len(rows))), weights), ExactSum.of(weights)
