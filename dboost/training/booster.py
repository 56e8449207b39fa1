"""The reducer's side of a fit: one round after another. It never sees a row."""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from dboost.errors import DataError, ParameterError
from dboost.kernels.jit import Array
from dboost.kernels.splitting import NODE
from dboost.learning.merging import ExactSum
from dboost.learning.scaling import Scales
from dboost.model.tree import Tree
from dboost.training.grower import Grower, HistogramPool
from dboost.training.harvest import harvest
from dboost.training.messages import Advance, Begin, Request
from dboost.training.shard import TRAIN
from dboost.training.specs import Advanced, FitSpec, HistogramOrder, Routing, Update

Reply = TypeVar("Reply")
Scores = dict[str, dict[str, float]]


class Shards(Protocol):
    def ask(self, request: Request[Reply]) -> Reply:
        """Send the request to every shard, and merge the replies."""


@dataclass(frozen=True)
class Round:
    trees: tuple[Tree, ...]
    scores: Scores


class Booster:
    def __init__(self, spec: FitSpec, shards: Shards, memory: int) -> None:
        self._spec, self._shards = spec, shards
        begun = shards.ask(Begin(spec))
        if begun.weight == ExactSum() or (spec.holdout and begun.held_rows == 0):
            raise DataError(f"{spec.rows} rows are too few to both train and validate on.")
        self._weight = begun.weight
        batch = min(-begun.negated_capacity.value, max(2, memory // 4 // spec.layout.histogram_bytes))
        self._pool = HistogramPool(spec.layout, batch, memory // 2)
        self._scales: Scales | None = None
        self._root_histograms: Array | None = None
        self.base_score = spec.objective.base_score(begun.start)
        self._advance(Update(Routing.of(np.zeros(spec.objective.outputs, NODE)), 0, self.base_score), 0)

    def boost(self, number: int) -> Round:
        """Grow round `number`, counted from 1."""
        spec = self._spec
        if self._scales is None:
            raise ParameterError(
                f"Training diverged before round {number}. Lower learning_rate, or raise reg_lambda."
            )
        grower = Grower(spec, number, self._scales, self._pool, self._shards.ask)
        nodes = grower.grow(self._root_histograms)
        values = nodes["value"] * spec.learning.learning_rate
        reply = self._advance(Update(Routing.of(nodes), int(nodes["depth"].max()), values), number)
        return Round(harvest(nodes, values, spec.layout, grower.rules.hessian_step), self._scores(reply))

    def _advance(self, update: Update, finished: int) -> Advanced:
        """The next roots are filled at the last round's scales, and thrown away if the scales have moved."""
        spec, roots = self._spec, np.arange(self._spec.objective.outputs)
        following = finished + 1 if finished < spec.learning.n_estimators else None
        guess, order = self._scales, None
        if guess and following and len(roots) <= self._pool.batch:
            order = HistogramOrder(roots, roots, guess)
        reply = self._shards.ask(Advance(update, following, order))
        if reply.largest is not None:
            self._scales = Scales.fitting(reply.largest[0].value, reply.largest[1].value, spec.rows)
        self._root_histograms = reply.histograms if self._scales == guess else None
        return reply

    def _scores(self, reply: Advanced) -> Scores:
        objective = self._spec.objective
        assert reply.loss is not None
        scores = {TRAIN: {objective.metrics[0]: objective.report(reply.loss / self._weight)}}
        for dataset, metrics in self._spec.metrics.items():
            totals = zip(metrics, (reply.metrics or {})[dataset], strict=True)
            scores[dataset] = {metric.name: float(metric.finish(total)) for metric, total in totals}
        return scores
