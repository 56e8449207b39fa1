"""Rows seen as queries, for the ranking objective and its metrics."""

from functools import cache, cached_property

import numpy as np

from dboost.kernels import ranking
from dboost.kernels.elementary import exp_each, log_each
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.rows import Rows

_LN2 = 0.6931471805599453


@cache
def discounts() -> Array:
    return _LN2 / log_each(np.arange(MOST_PAGE_ROWS) + 2.0)


def query_starts(groups: Array) -> Array:
    """Where each run of equal keys begins, and then the end."""
    return np.concatenate([[0], np.flatnonzero(groups[1:] != groups[:-1]) + 1, [len(groups)]])


class Queries:
    def __init__(self, rows: Rows) -> None:
        assert rows.groups is not None
        self._rows = rows
        self.starts = query_starts(rows.groups)
        self.scores = rows.scores[0]

    @cached_property
    def ranked(self) -> Array:
        return ranking.rank_rows(self.starts, self.scores)

    @cached_property
    def gains(self) -> Array:
        return exp_each(self._rows.labels * _LN2) - 1

    @cached_property
    def _ideal_order(self) -> Array:
        return ranking.rank_rows(self.starts, self.gains)

    @property
    def weights(self) -> Array:
        """A query has its first row's weight. One with a single row or nothing relevant cannot be misranked."""
        firsts = self.starts[:-1]
        counts = (np.diff(self.starts) > 1) & (np.maximum.reduceat(self._rows.labels, firsts) > 0)
        return self._rows.weights[firsts] * counts

    def ideal_gains(self, top: int) -> Array:
        ideal = ranking.discounted_gains(
            self.starts, self._ideal_order, self.gains, self.gains, discounts(), top
        )
        return np.where(ideal > 0, ideal, 1.0)

    def ndcg(self, top: int) -> Array:
        gains = ranking.discounted_gains(self.starts, self.ranked, self.scores, self.gains, discounts(), top)
        return gains / self.ideal_gains(top)

    def average_precision(self, top: int) -> Array:
        return ranking.average_precisions(self.starts, self.ranked, self.gains, top)


MEASURES = {"ndcg": Queries.ndcg, "map": Queries.average_precision}
