"""Cutting the training dataset into the folds of a cross-validation."""

import math
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

import numpy as np

from dboost.errors import ParameterError
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Target
from dboost.model.values import Family
from dboost.training.protocol.holdout import Holdout, RowOrder
from dboost.training.protocol.page import Page
from dboost.training.protocol.requests import Shards
from dboost.training.quantiles import BucketCounter, quantiles_of
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class RowPositions:
    """The positions of all rows of the training dataset, grouped by stratum, for taking quantiles of."""

    order: RowOrder

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(page: Page, scratch: Scratch) -> None:
            strata, positions = self.order.of(page, scratch)
            groups = np.arange(self.order.strata)
            counter.add(strata[None], groups, positions[None], scratch.ones(page.rows), 1.0, scratch)

        shard.over_training_pages(work)


def make_folds(
    shards: Shards, order: RowOrder, folds: int, rows: int, name: str, gap: float = 0.0
) -> list[Holdout]:
    """Return one holdout for each fold. The folds are of equal size, as far as groups and equal times allow."""
    parts = folds + order.by_time  # In time, the earliest rows are only ever learnt from.
    levels = (np.full(order.strata, part / parts) for part in range(1, parts))
    cuts = [tuple(quantiles_of(shards, RowPositions(order), x, rows).tolist()) for x in levels]
    bounds = [(-math.inf,) * order.strata, *cuts, (math.inf,) * order.strata]
    return [Holdout(name, order, after, until, gap=gap) for after, until in pairwise(bounds[order.by_time :])]


def gap_in_units(gap: float | timedelta | None, order: RowOrder, time: Family | None) -> float:
    """Return the gap in the unit of the rows' positions. `time` is what the time column holds, if there is one."""
    if not gap:
        return 0.0
    if not order.by_time:
        raise ParameterError("gap needs folds by time. Give time= or --time, or the strategy time.")
    if isinstance(gap, timedelta) and time in (Family.INSTANT, Family.DURATION):
        return gap.total_seconds()
    if isinstance(gap, timedelta):
        raise ParameterError(f"gap must be a number, in {'the unit of the time column' if time else 'rows'}.")
    if time in (Family.INSTANT, Family.DURATION):
        raise ParameterError(f"The time column holds {time}, so gap needs a unit, as in '{gap:g}D'.")
    return gap


def check_groups(strategy: str, group: str | None) -> None:
    if strategy == "grouped" and group is None:
        raise ParameterError("Grouped folds need group= or --group, the column whose groups stay whole.")
    if strategy in ("plain", "stratified") and group is not None:
        raise ParameterError(f"{strategy.title()} folds would split the groups of {group!r}. Choose grouped.")


def choose_row_order(strategy: str, time: str | None, target: Target, seed: int) -> RowOrder:
    if strategy == "stratified" and (target.soft or target.more_targets):
        what = "soft labels" if target.soft else "several targets"
        raise ParameterError(f"Stratified folds need one class a row, not {what}. Choose plain folds.")
    if strategy == "auto":
        classes = None if target.soft else target.classes
        hints = {"time": time, "grouped": target.group, "stratified": classes, "plain": True}
        strategy = next(name for name, hint in hints.items() if hint is not None)
    check_groups(strategy, target.group)
    if strategy != "stratified":
        return RowOrder(seed, by_time=strategy == "time")
    if target.classes is None:
        raise ParameterError(
            "Stratified folds need classes. Choose a classification objective, or plain folds."
        )
    return RowOrder(seed, strata=len(target.classes))
