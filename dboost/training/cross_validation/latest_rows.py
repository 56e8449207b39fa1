"""Holding out the latest share of the rows."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.params import ColumnParams
from dboost.training.cross_validation.folds import RowPositions
from dboost.training.protocol.holdout import Holdout, RowOrder
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import ALL_QUERIES, cut
from dboost.training.protocol.requests import Request, Shards, not_replayed
from dboost.training.quantiles import quantiles_of
from dboost.training.worker.requests import PagesRequest
from dboost.training.worker.shard import Shard

logger = logging.getLogger("dboost")

_GROUPS_AT_ONCE = 2**22


@dataclass(frozen=True)
class CountHeld(PagesRequest[Array], replay=not_replayed):
    """Replies with how many rows each holdout would score."""

    holdouts: tuple[Holdout, ...]

    def on_page(self, page: Page, scratch: Scratch) -> Array:
        return np.array([np.count_nonzero(x.masks(page, scratch)[1]) for x in self.holdouts])


@dataclass(frozen=True)
class CountLearnt(PagesRequest[int], replay=not_replayed):
    holdout: Holdout

    def on_page(self, page: Page, scratch: Scratch) -> int:
        return int(np.count_nonzero(self.holdout.masks(page, scratch)[0]))


@dataclass(frozen=True)
class ListHeldGroups(PagesRequest[list[Array]], replay=not_replayed):
    """Replies with the groups that have a held-out row, and a key in this range."""

    holdout: Holdout
    keys: range

    def on_page(self, page: Page, scratch: Scratch) -> list[Array]:
        held = self.holdout.masks(page, scratch)[1]
        groups = page.arrays["group"].load(scratch)[held]
        return [np.unique(groups[(groups >= self.keys.start) & (groups < self.keys.stop)])]


@dataclass(frozen=True)
class FindLearntGroups(Request[Array], replay=not_replayed):
    """Replies with whether each of these ascending groups has a row that is learnt from."""

    holdout: Holdout
    groups: Array

    def answer(self, shard: Shard) -> Array:
        found = np.zeros(len(self.groups), bool)

        def work(page: Page, scratch: Scratch) -> None:
            learnt = self.holdout.masks(page, scratch)[0]
            groups = page.arrays["group"].load(scratch)[learnt]
            positions = np.searchsorted(self.groups, groups).clip(max=len(found) - 1)
            found[positions[self.groups[positions] == groups]] = True

        shard.over_training_pages(work)
        return found


def hold_out_latest(
    shards: Shards, columns: ColumnParams, rows: int, name: str, share: float, by_query: bool
) -> Holdout:
    """Hold out the latest rows. Rows of equal time stay together, so their share is only as near as can be."""
    order = RowOrder(0, by_time=True)
    (time,) = quantiles_of(shards, RowPositions(order), np.array([1 - share]), rows).tolist()
    cuts = time, math.nextafter(time, -math.inf)
    holdouts = tuple(Holdout(name, order, (after,), (math.inf,), share) for after in cuts)
    counts = shards.ask(CountHeld(holdouts)).tolist()
    if not (usable := [(count, x) for count, x in zip(counts, holdouts, strict=True) if 0 < count < rows]):
        raise DataError(
            f"Every {'query begins at' if by_query else 'row has'} the same time in column "
            f"{columns.time!r}, so there are no later rows to validate on."
        )
    count, holdout = min(usable, key=lambda choice: abs(choice[0] - share * rows))
    if by_query or columns.group is None:
        return holdout
    return _with_whole_groups(shards, columns.group, holdout, count)


def _with_whole_groups(shards: Shards, group: str, holdout: Holdout, held_rows: int) -> Holdout:
    """Score only the groups that begin after the cut, unless that loses most of the latest rows."""
    learnt_groups = np.empty(0, np.int64)
    for keys in cut(ALL_QUERIES, 1 + held_rows // _GROUPS_AT_ONCE):
        groups = np.unique(np.concatenate(shards.ask(ListHeldGroups(holdout, keys))))
        if len(groups):
            found = shards.ask(FindLearntGroups(holdout, groups))
            learnt_groups = np.concatenate([learnt_groups, groups[found]])
        if len(learnt_groups) > _GROUPS_AT_ONCE:
            break
    else:
        whole = replace(holdout, learnt_groups=learnt_groups)
        if 2 * shards.ask(CountHeld((whole,)))[0] >= held_rows:
            return whole
    logger.warning(
        "Most groups of %r last from the earlier rows into the latest, so validation scores later rows of "
        "groups that training has seen. To hold out whole groups, leave out time.",
        group,
    )
    return holdout
