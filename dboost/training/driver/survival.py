"""The two numbers that the objective aft takes from the data before a fit: its scale, and what stands for zero.

The scale is the spread of the log times around their predictions. Training rows would make it too small, because
the trees have seen them. So it comes from *trial fits*, which take larger steps than the real one and keep some
training rows back. As a trial goes, its scale follows the likeliest one for those rows. The real fit then has one
fixed scale.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.merging import Largest, merge
from dboost.learning.metrics.base import BuiltInMetric, Metric
from dboost.learning.objectives.aft import FailureTime
from dboost.learning.randomness import stream
from dboost.learning.rows import Rows
from dboost.learning.sampling import plan_sample
from dboost.learning.schedule import rate_at
from dboost.learning.scratch import Scratch
from dboost.learning.survival_scale import fit_scale
from dboost.model.ensemble import Ensemble
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.holdout import Holdout, RowOrder
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Runner
from dboost.training.reducer.booster import FitPlan
from dboost.training.reducer.reducer import Reducer
from dboost.training.worker.requests import PagesRequest
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard

logger = logging.getLogger("dboost")

ESTIMATED = ("aft_scale", "aft_zero_time")

_KEPT_BACK = "\0kept back"  # No validation set has this name.
_FOLDS = 5
# A small table takes several trials to measure enough rows, and a large one keeps back less than a fold.
_ENOUGH_ROWS, _MOST_ROWS = 2**12, 2**15
_LARGEST_RATE, _USUAL_ROUNDS, _MOST_ROUNDS, _FOREST_ROUNDS = 0.3, 32, 256, 16
_ROUNDS_A_CHECK, _PATIENT_ROUNDS = 2, 8
_ORDER_STREAM = stream("kept back")


@dataclass(frozen=True)
class FindShortestTime(PagesRequest[Largest], replay=not_replayed):
    """Replies with the shortest positive time among the rows that are learnt from, negated."""

    holdout: Holdout | None

    def on_page(self, page: Page, scratch: Scratch) -> Largest:
        times = page.labels(scratch)
        counts = (times > 0) & (page.weights(scratch) > 0)
        if self.holdout:
            counts &= self.holdout.masks(page, scratch)[0]
        return Largest(-float(np.where(counts, times, math.inf).min()))


@dataclass(frozen=True)
class KeptBackRows:
    """The rows with the lowest random draws, sorted by draw. That limits their number and fixes their order."""

    table: Array
    """Its lines are the draws, the rows' numbers, the times, the events, the scores and the weights."""

    @classmethod
    def of(cls, table: Array) -> "KeptBackRows":
        return cls(table.take(np.lexsort(table[1::-1])[:_MOST_ROWS], axis=1))

    def __add__(self, other: "KeptBackRows") -> "KeptBackRows":
        table = np.hstack([self.table, other.table])
        return KeptBackRows.of(table) if table.shape[1] > 2 * _MOST_ROWS else KeptBackRows(table)

    def rows(self) -> Rows:
        table = KeptBackRows.of(self.table).table
        return Rows(table[2:4], table[4:5], table[5])


@dataclass(frozen=True)
class CollectKeptBack(Request[KeptBackRows], replay=not_replayed):
    finished: int

    def answer(self, shard: Shard) -> KeptBackRows | None:
        def work(state: PageState, scratch: Scratch) -> KeptBackRows:
            page, sums = state.page, state.scores.load(scratch)
            margin = state.base_margin.load(scratch) if state.base_margin else sums
            rows = page.with_scores(shard.fit.spec.boosting.scores(sums, margin, self.finished), scratch)
            is_chosen = rows.weights > 0
            if isinstance(state, TrainingState) and state.is_held_out:
                is_chosen &= state.is_held_out.load(scratch)
            chosen = np.flatnonzero(is_chosen)
            lines = page.draws(_ORDER_STREAM, scratch), page.row_numbers(scratch), *rows.targets, *rows.scores
            return KeptBackRows(np.stack([line[chosen] for line in (*lines, rows.weights)]))

        # While trees grow on a copied sample, the rows that are kept back are a dataset of their own.
        return shard.fit.over_pages(work, _KEPT_BACK if shard.fit.set_aside else TRAIN)


class _Trial(NamedTuple):
    """What a trial has found after some round."""

    mean_loss: float
    finished: int
    scale: float
    rows: KeptBackRows


def _run_trial(reducer: Reducer, plan: FitPlan, stops_early: bool) -> _Trial | None:
    """Return the last check, or with early stopping the best. Rows that are too few to divide give None."""
    objective, rounds, found = plan.spec.objective, plan.spec.params.n_estimators, None
    assert isinstance(objective, FailureTime)
    try:
        booster = reducer.start_trial(plan)
    except DataError:
        return None
    for finished in range(1, rounds + 1):
        booster.boost(is_last=(is_checked := finished % _ROUNDS_A_CHECK == 0 or finished == rounds))
        if not is_checked:
            continue
        if not len(rows := (kept_back := reducer.ask(CollectKeptBack(finished))).rows()):
            return None
        scale, mean_loss = fit_scale(objective, rows)
        if not (stops_early and found and found.mean_loss <= mean_loss):
            found = _Trial(mean_loss, finished, scale, kept_back)
        elif finished - found.finished >= _PATIENT_ROUNDS:
            break
        booster.set_objective(objective := replace(objective, scale=scale))
    return found


def _shortened(spec: FitSpec, inherited_rounds: int) -> FitSpec:
    """Return a fit that goes as far in fewer rounds, and on a sample if the table is large."""
    params, rounds = spec.params, spec.params.n_estimators + inherited_rounds
    length = math.fsum(rate_at(params, number) for number in range(1, rounds + 1))
    if not spec.boosting.is_sequential:
        rate, rounds = rate_at(params, 1), min(rounds, _FOREST_ROUNDS)
    elif rate := max(length / rounds, min(_LARGEST_RATE, length / _USUAL_ROUNDS)):
        rounds = min(round(length / rate), _MOST_ROUNDS)
    params = replace(params, learning_rate=rate, n_estimators=rounds, rebin_every=None)
    sample_plan = spec.sample_plan or plan_sample(replace(params, subsample="auto"), spec.rows)
    return replace(spec, params=params, sample_plan=sample_plan, metrics={_KEPT_BACK: ()})


def _holdouts(spec: FitSpec, by_group: bool) -> Iterator[Holdout]:
    share = min(1 / _FOLDS, _MOST_ROWS / spec.rows)
    order = RowOrder(int(stream("trials", spec.params.random_state)) >> 1, by_group=by_group)
    for fold in range(min(_FOLDS, math.ceil(_ENOUGH_ROWS / (share * spec.rows)))):
        yield Holdout(_KEPT_BACK, order, (fold * share,), ((fold + 1) * share,), within=spec.holdout)


def _estimate_scale(runner: Runner, plan: FitPlan, objective: FailureTime, stops_early: bool) -> float:
    spec = plan.spec
    pooled: KeptBackRows | None = None
    for by_group in dict.fromkeys([spec.group is not None, False]):  # Too few groups are divided by rows.
        for holdout in _holdouts(spec, by_group):
            own = replace(plan, spec=replace(spec, objective=objective, holdout=holdout))
            if trial := runner.run(_run_trial, own, stops_early):
                pooled = merge(pooled, trial.rows)
                scale = fit_scale(objective, (pooled or trial.rows).rows()).scale
                objective = replace(objective, scale=scale)
        if pooled:
            break
    return objective.scale


def with_estimates(
    runner: Runner, plan: FitPlan, initial: Ensemble | None, resumed: Ensemble | None, stops_early: bool
) -> FitSpec:
    """Fill in the parameters of aft that are left to the data. The training data must have its pages."""
    spec = plan.spec
    params = spec.params
    if resumed:
        kept: dict[str, Any] = {x: getattr(params, x) or resumed.parameters.get(x) for x in ESTIMATED}
        params = replace(params, **kept)
    if params.aft_zero_time is None:
        shortest = -runner.ask(FindShortestTime(spec.holdout)).value
        params = replace(params, aft_zero_time=shortest / 2 if math.isfinite(shortest) else 1.0)
    if params.aft_scale is None:
        trial = replace(plan, spec=_shortened(spec, initial.best_iteration if initial else 0))
        scale = _estimate_scale(runner, trial, FailureTime.create(params, 0), stops_early)
        params = replace(params, aft_scale=scale)
        logger.info("The scale of the log times is %.4g.", params.aft_scale)
    objective = FailureTime.create(params, 0)

    def adapted(metric: Metric) -> Metric:
        if not isinstance(metric, BuiltInMetric):
            return metric
        return replace(metric, context=replace(metric.context, objective=objective))

    metrics = {name: tuple(map(adapted, own)) for name, own in spec.metrics.items()}
    return replace(spec, params=params, objective=objective, metrics=metrics)
