"""Learning to rank."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.ranking import lambda_gradients
from dboost.learning.objectives.base import Objective
from dboost.learning.queries import MEASURES, Queries, discounts
from dboost.learning.rows import Derivatives, Rows
from dboost.params import TreeParams

_REPORTED_TOP, _NORMALISING_TOP = 10, 30


class LambdaRank(Objective):
    """LambdaRank reports the ranking measure as its loss, which it stores in each query's first row."""

    name = "lambdarank"
    lowest_label = 0.0
    highest_label = 100.0
    needs_queries = True

    def __init__(self, measure: str) -> None:
        self.measure = measure

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.rank_by)

    @property
    def metrics(self) -> tuple[str, ...]:
        return (f"{self.measure}@{_REPORTED_TOP}",)

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        queries, by_precision = Queries(rows), self.measure == "map"
        out.losses[:] = 0.0
        out.losses[queries.starts[:-1]] = MEASURES[self.measure](queries, _REPORTED_TOP)
        gains = np.sign(rows.labels) if by_precision else queries.gains
        ranks = queries.starts, queries.ranked, queries.scores
        ideals = queries.ideal_gains(_NORMALISING_TOP)
        lambda_gradients(*ranks, gains, discounts(), ideals, by_precision, out.gradients[0], out.hessians[0])

    def loss_weights(self, rows: Rows) -> Array:
        queries, weights = Queries(rows), np.zeros(len(rows))
        weights[queries.starts[:-1]] = queries.weights
        return weights
