"""The ways in which a search divides the rows into those that a fit learns from and those that score it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dboost.learning.boosting import STRATEGIES
from dboost.training.cross_validation.folds import choose_row_order, make_folds
from dboost.training.cross_validation.latest_rows import CountHeld, hold_out_latest
from dboost.training.driver.fit import Fit, Job
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.holdout import Holdout

LARGE_SEARCH_ROWS = 2**19
"""From this many rows, a trial begins on a sample, and one holdout is enough to judge it."""
_SAMPLE_ROWS, _HELD_SHARE = 2**17, 0.1
_ENOUGH_ROWS, _TINY_ROWS, _FOLDS, _PERIODS = 100_000, 3000, 5, 3
_FOLD = "\0fold"  # No validation set has this name.


@dataclass(frozen=True)
class Split:
    name: str
    rows: int
    """How many rows it scores."""
    holdout: Holdout | None
    """With None, it scores the validation sets of the call."""
    is_given: bool = False
    """Whether it scores the call's own `valid`, so that its fits are models that the call could return."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """The keywords that make its fits learn from a sample, if they do."""


def plan_splits(data: Preparation, job: Job, fit: Fit, fixed: Collection[str]) -> list[Split]:
    """List the splits in the order in which a trial takes them. None learns from the call's `valid`."""
    rows, splits = data.source.rows, list[Split]()
    if given := fit.holdout(None):
        splits = [Split("valid", int(data.runner.ask(CountHeld((given,)))[0]), given, is_given=True)]
    elif job.validation:
        splits = [Split("valid", job.validation[fit.watched_set()].rows, None, is_given=True)]
    if rows >= LARGE_SEARCH_ROWS:
        (whole,) = splits or [_held_share(data, job, fit)]
        is_free = not {"sampling", "subsample", "resample_every"}.intersection(fixed)
        if not is_free or job.params.rebin_every or not STRATEGIES[job.params.boosting].is_sequential:
            return [whole]
        sampling = {"sampling": "gradient", "subsample": _SAMPLE_ROWS / rows, "resample_every": 10}
        return [replace(whole, name="sample", is_given=False, sampling=sampling), whole]
    if splits and job.initial:  # The model may have learnt from the rows that a fold would score.
        return splits
    folds = _folds(data, job, fit, given)
    while sum(split.rows for split in splits) < _ENOUGH_ROWS and (fold := next(folds, None)):
        splits.append(fold)
    return splits


def _held_share(data: Preparation, job: Job, fit: Fit) -> Split:
    rows, holdout = data.source.rows, Holdout.of_share(_FOLD, _HELD_SHARE, job.params.random_state)
    if data.columns.time is not None:
        by_query = fit.objective.needs_queries
        holdout = hold_out_latest(data.runner, data.columns, rows, _FOLD, _HELD_SHARE, by_query)
    return Split("holdout", int(_HELD_SHARE * rows), holdout)


def _folds(data: Preparation, job: Job, fit: Fit, given: Holdout | None) -> Iterator[Split]:
    """Yield folds of the training rows. A tiny table is cut twice, and one with times gives its latest periods."""
    rows, time, number = data.source.rows, data.columns.time, 0
    for repeat in (1, 2) if rows < _TINY_ROWS and time is None else (1,):
        order = choose_row_order("auto", time, fit.target, job.params.random_state + repeat)
        folds = [replace(x, within=given) for x in make_folds(data.runner, order, _FOLDS, rows, _FOLD)]
        counts = data.runner.ask(CountHeld(tuple(folds))).tolist()
        usable = [(count, fold) for count, fold in zip(counts, folds, strict=True) if 2 * count > max(counts)]
        for count, fold in usable[::-1][: _PERIODS if order.by_time else None]:
            number += 1
            yield Split(f"fold {number}", count, fold)
