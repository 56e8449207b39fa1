"""The scores that a fit starts from, and the balancing of classes that comes before them."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.classification import class_totals
from dboost.learning.scratch import Scratch
from dboost.model.links import class_count
from dboost.model.predictor import Predictor
from dboost.training.dataset.converters import ModelScores
from dboost.training.dataset.page_reader import read_again
from dboost.training.dataset.query_sort import exchanging_queries
from dboost.training.leaf_refit import refit_leaves
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.requests import Request, Shards, not_replayed, replayed_with_fit
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import BeginFit, StatesRequest
from dboost.training.worker.row_state import PageState, TrainingState, overwrite
from dboost.training.worker.shard import Shard

_LEAST_STEP = 1e-5


class StartingSums(NamedTuple):
    start: Any
    """The objective's `start_partial` of the training rows."""
    classes: dict[int, ExactSum] | None
    """The total weight of each class, if the classes are to be balanced."""
    weight: ExactSum
    """The total weight that the training loss is divided by."""
    held_out_rows: int
    learnt_rows: int


@dataclass(frozen=True)
class SumForBaseScore(StatesRequest[StartingSums], replay=not_replayed):
    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> StartingSums:
        rows, objective = state.training_rows(scratch), fit.spec.objective
        return StartingSums(
            objective.start_partial(rows),
            class_totals(rows) if fit.spec.params.class_weight == "balanced" else None,
            ExactSum.of(objective.loss_weights(rows)),
            int(np.count_nonzero(state.is_held_out.load(scratch))) if state.is_held_out else 0,
            int(np.count_nonzero(rows.weights > 0)),
        )


@dataclass(frozen=True)
class SumAtConstant(StatesRequest[tuple[ExactSum, ExactSum]], replay=not_replayed):
    """Replies with the weighted sums of the first output's gradients and hessians, if this were the base score."""

    base_score: Array

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> tuple[ExactSum, ExactSum]:
        rows = state.training_rows(scratch)
        rows = replace(rows, scores=rows.scores + self.base_score[:, None])
        _, gradients, hessians = fit.spec.objective.derivatives(rows, scratch)
        return ExactSum.of(gradients[0], rows.weights), ExactSum.of(hessians[0], rows.weights)


@dataclass(frozen=True)
class AddBaseScore(Request[None], replay=replayed_with_fit):
    base_score: Array

    def answer(self, shard: Shard) -> None:
        def work(state: PageState, scratch: Scratch) -> None:
            for stored in filter(None, (state.scores, state.base_margin)):
                stored.save(np.add(scores := stored.load(scratch), self.base_score[:, None], out=scores))

        shard.fit.over_pages(work)


@dataclass(frozen=True)
class TakeScores(Request[None], replay=replayed_with_fit):
    """Reads the source again, and sets the scores to a fitted model's."""

    predictor: Predictor

    def answer(self, shard: Shard) -> None:
        def work(state: PageState, records: Array, scratch: Scratch) -> None:
            overwrite(state.scores, records["scores"].T, scratch)

        for backend in shard.fit.backends.values():
            read_again(shard, backend, ModelScores(self.predictor), work)


def take_scores(shards: Shards, spec: FitSpec, predictor: Predictor) -> None:
    needs_queries = spec.objective.needs_queries
    with exchanging_queries(shards, ModelScores(predictor)) if needs_queries else nullcontext():
        shards.ask(TakeScores(predictor))


def begin_fit(shards: Shards, spec: FitSpec) -> tuple[FitSpec, StartingSums]:
    """Begin a fit on every shard. Returns the spec with its final class weights, and the sums under those."""
    shards.ask(BeginFit(spec))
    sums = shards.ask(SumForBaseScore())
    if sums.weight == ExactSum() or (spec.holdout and sums.held_out_rows == 0):
        what = "queries with a relevant row" if spec.objective.needs_queries else "rows or groups"
        raise DataError(
            f"There are too few {what} to {'both train and validate' if spec.holdout else 'train'} on."
        )
    if sums.classes is None:
        return spec, sums
    params = replace(spec.params, class_weight=None)
    return begin_fit(shards, replace(spec, params=params, class_weights=_balance(spec, sums.classes)))


def _balance(spec: FitSpec, totals: Mapping[int, ExactSum]) -> tuple[float, ...]:
    """Return class weights that give all classes the same total, multiplied by any weights that were given."""
    given = spec.class_weights or (1.0,) * (class_count(spec.objective.link, spec.objective.outputs) or 0)
    own = {code: float(total) / given[code] for code, total in sorted(totals.items()) if total != ExactSum()}
    mean = sum(own.values()) / len(own)
    return tuple(weight * mean / own.get(code, mean) for code, weight in enumerate(given))


def add_base_score(shards: Shards, spec: FitSpec, sums: StartingSums) -> Array:
    """Find the best constant for each output, and add it to the scores."""
    objective = spec.objective
    if objective.leaf_quantiles is None:
        base_score = np.asarray(objective.base_score(sums.start), np.float64).reshape(objective.outputs)
        for _ in range(objective.base_score_steps):
            gradient, hessian = shards.ask(SumAtConstant(base_score))
            if not abs(step := gradient / hessian) > _LEAST_STEP:
                break
            base_score = base_score - step
    else:
        roots = np.arange(objective.outputs)
        base_score = refit_leaves(shards, spec, roots, roots, roots)
    shards.ask(AddBaseScore(base_score))
    return base_score
