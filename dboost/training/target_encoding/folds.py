"""Which rows a training row's target statistics come from: the other folds, or the earlier periods."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.holdout import RowOrder
from dboost.training.worker.row_state import PageState


class Folds(Protocol):
    count: ClassVar[int]
    ordered: ClassVar[bool]
    """Whether a fold sees only the folds before it."""

    def of(self, state: PageState, layout: BinLayout, scratch: Scratch) -> Array:
        """Each row's fold, as uint8. A row that is not learnt from is in fold `count`, which sees all."""


@dataclass(frozen=True)
class RandomFolds:
    """The folds that `AssignFolds` drew. With more of them, trees overfit to the differences between folds."""

    count: ClassVar[int] = 5
    ordered: ClassVar[bool] = False

    def of(self, state: PageState, layout: BinLayout, scratch: Scratch) -> Array:
        return state.folds.load(scratch) if state.folds else np.full(state.page.rows, self.count, np.uint8)


@dataclass(frozen=True)
class Periods:
    """Folds that follow one another in time."""

    count: ClassVar[int] = 10
    ordered: ClassVar[bool] = True
    date_feature: int | None
    """The feature whose bins order the rows. With None the time column does, or else the rows' numbers."""
    ends: Array
    """The last position of each period but the last."""

    @classmethod
    def evenly(cls, date_feature: int | None, positions: Array) -> "Periods":
        """Cut a sample's positions into equal parts, as far as ties allow."""
        ascending = np.sort(positions)
        ends = np.unique(ascending[np.arange(1, cls.count) * len(ascending) // cls.count])
        return cls(date_feature, ends[ends < ascending[-1]])

    def of(self, state: PageState, layout: BinLayout, scratch: Scratch) -> Array:
        if self.date_feature is None:
            positions = times_of(state, scratch)
        else:
            positions = layout.feature_bins(state.bins.load(scratch), self.date_feature)
        periods = np.searchsorted(self.ends, positions)
        return np.where(is_learnt(state, layout, scratch), periods, self.count).astype(np.uint8)


def is_learnt(state: PageState, layout: BinLayout, scratch: Scratch) -> Array:
    return RandomFolds().of(state, layout, scratch) < RandomFolds.count


def times_of(state: PageState, scratch: Scratch) -> Array:
    """The time column, or the rows' numbers if there is none."""
    return RowOrder(0, by_time=True).of(state.page, scratch)[1]
