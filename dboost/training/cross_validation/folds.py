"""Cutting the training dataset into the folds of a cross-validation."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dboost.errors import ParameterError
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Target
from dboost.training.protocol.holdout import Holdout, Positions
from dboost.training.protocol.page import Page
from dboost.training.protocol.requests import Shards
from dboost.training.quantiles import BucketCounter, quantiles_of
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class RowPositions:
    """The positions of all rows of the training dataset, grouped by stratum, for taking quantiles of."""

    positions: Positions

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(page: Page, scratch: Scratch) -> None:
            strata, positions = self.positions.of(page, scratch)
            groups = np.arange(self.positions.strata)
            counter.add(strata[None], groups, positions[None], scratch.ones(page.rows), 1.0, scratch)

        shard.over_training_pages(work)


def make_folds(shards: Shards, positions: Positions, folds: int, rows: int, name: str) -> list[Holdout]:
    """Folds are of equal size, as far as groups and equal times allow."""
    parts = folds + positions.by_time  # In time, the earliest rows are only ever learnt from.
    levels = (np.full(positions.strata, part / parts) for part in range(1, parts))
    cuts = [tuple(quantiles_of(shards, RowPositions(positions), x, rows).tolist()) for x in levels]
    bounds = [(-math.inf,) * positions.strata, *cuts, (math.inf,) * positions.strata]
    return [Holdout(name, positions, after, until) for after, until in pairwise(bounds[positions.by_time :])]


def check_groups(strategy: str, group: str | None) -> None:
    if strategy == "grouped" and group is None:
        raise ParameterError("Grouped folds need group= or --group, the column whose groups stay whole.")
    if strategy in ("plain", "stratified") and group is not None:
        raise ParameterError(f"{strategy.title()} folds would split the groups of {group!r}. Choose grouped.")


def positions_for(strategy: str, time: str | None, target: Target, seed: int) -> Positions:
    if strategy == "auto":
        hints = {"time": time, "grouped": target.group, "stratified": target.classes, "plain": True}
        strategy = next(name for name, hint in hints.items() if hint is not None)
    check_groups(strategy, target.group)
    if strategy != "stratified":
        return Positions(seed, by_time=strategy == "time")
    if target.classes is None:
        raise ParameterError(
            "Stratified folds need classes. Choose a classification objective, or plain folds."
        )
    return Positions(seed, strata=len(target.classes))
