"""Which rows of the training data a fit learns from, and which it is scored on. Folds are masks over pages."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.training.protocol.page import Page


@dataclass(frozen=True)
class RowOrder:
    """Puts the rows of each stratum in an order: by a random draw for each row or group, or by time."""

    seed: int
    strata: int = 1
    """The number of strata. If there are several, each class is one."""
    by_group: bool = True
    by_time: bool = False

    def of(self, page: Page, scratch: Scratch) -> tuple[Array, Array]:
        """Each row's stratum and position."""
        labels = page.labels(scratch)
        strata = labels.astype(np.uint16) if self.strata > 1 else np.zeros(page.rows, np.uint16)
        if not self.by_time:
            return strata, page.draws(stream("holdout", self.seed), scratch, self.by_group)
        times = page.load("time", scratch)
        times = page.row_numbers(scratch).astype(np.float64) if times is None else times
        if "rows" in page.arrays:  # A query stays whole, at the time of its first row.
            groups = page.arrays["group"].load(scratch)
            times = times[np.searchsorted(groups, groups)]
        return strata, times


@dataclass(frozen=True)
class Holdout:
    """Holds out the rows whose position is above `after` and at most `until`. Each stratum has its own bounds."""

    name: str
    order: RowOrder
    after: tuple[float, ...]
    until: tuple[float, ...]
    share: float | None = None
    """The share of the rows that was asked for, unless this is a fold."""
    learnt_groups: Array | None = None
    """Groups whose earlier rows are learnt from, so that their later rows are not scored."""
    within: "Holdout | None" = None
    """If given, only the rows that this learns from are learnt from or scored."""
    gap: float = 0.0
    """If split by time, the rows this close before the held-out ones are not learnt from."""

    @property
    def description(self) -> str:
        """A text by which a checkpoint tells this holdout from others of the same dataset."""
        if self.share and self.order.by_time:
            return f"the latest {self.share}"
        return repr(self.until) + (f" after a gap of {self.gap}" if self.gap else "")

    @classmethod
    def of_share(cls, name: str, share: float, seed: int) -> "Holdout":
        return cls(name, RowOrder(seed), (-math.inf,), (share,), share)

    def masks(self, page: Page, scratch: Scratch) -> tuple[Array, Array]:
        """Mark the rows to learn from, and those held out. If split by time, no row after the latter is learnt."""
        strata, positions = self.order.of(page, scratch)
        later = positions > np.take(self.after, strata)
        held = later & (positions <= np.take(self.until, strata))
        if self.learnt_groups is not None:
            held[held] = ~np.isin(page.arrays["group"].load(scratch)[held], self.learnt_groups)
        learnt = positions <= self.after[0] - self.gap if self.order.by_time else ~held
        if self.within is None:
            return learnt, held
        usable = self.within.masks(page, scratch)[0]
        return learnt & usable, held & usable
