"""Cutting prepared data into the folds of a cross-validation."""

import math
from itertools import pairwise

from dboost.errors import ParameterError
from dboost.model.ensemble import Target
from dboost.params import CvParams
from dboost.training.driver.preparation import Preparation
from dboost.training.protocol.holdout import Holdout, Positions
from dboost.training.reducer.reducer import Reducer


def make_folds(data: Preparation, target: Target, folding: CvParams, name: str, seed: int) -> list[Holdout]:
    """Folds are of equal size, as far as groups and equal times allow."""
    positions = _positions(folding.strategy, data, target, seed)
    cuts = data.runner.run(Reducer.cut_folds, positions, folding.folds + positions.by_time, data.source.rows)
    bounds = [(-math.inf,) * positions.strata, *cuts, (math.inf,) * positions.strata]
    # The earliest rows are only ever learnt from.
    return [Holdout(name, positions, after, until) for after, until in pairwise(bounds[positions.by_time :])]


def check_groups(strategy: str, group: str | None) -> None:
    if strategy == "grouped" and group is None:
        raise ParameterError("Grouped folds need group= or --group, the column whose groups stay whole.")
    if strategy in ("plain", "stratified") and group is not None:
        raise ParameterError(f"{strategy.title()} folds would split the groups of {group!r}. Choose grouped.")


def _positions(strategy: str, data: Preparation, target: Target, seed: int) -> Positions:
    if strategy == "auto":
        hints = {
            "time": data.columns.time,
            "grouped": target.group,
            "stratified": target.classes,
            "plain": True,
        }
        strategy = next(name for name, hint in hints.items() if hint is not None)
    check_groups(strategy, target.group)
    if strategy != "stratified":
        return Positions(seed, by_time=strategy == "time")
    if target.classes is None:
        raise ParameterError(
            "Stratified folds need classes. Choose a classification objective, or plain folds."
        )
    return Positions(seed, strata=len(target.classes))
