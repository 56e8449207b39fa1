"""Losses that are linear in large errors. They have no curvature there, so their leaves are refitted."""

from dataclasses import replace

import numpy as np

from dboost.kernels import losses
from dboost.kernels.jit import Array
from dboost.learning.objectives.base import Objective
from dboost.learning.rows import Derivatives, Rows
from dboost.params import TreeParams


class Quantile(Objective):
    name = "quantile"
    link = "sorted"

    def __init__(self, levels: tuple[float, ...]) -> None:
        self.leaf_quantiles, self.outputs = levels, len(levels)

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.quantile)

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        losses.pinball(rows.labels, rows.scores, np.array(self.leaf_quantiles), *out)

    def losses(self, rows: Rows) -> Array:
        return super().losses(replace(rows, scores=np.sort(rows.scores, axis=0)))


class AbsoluteError(Quantile):
    name = "absolute_error"
    link = "identity"
    metrics = ("mae",)

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls((0.5,))

    def report(self, mean_loss: float) -> float:
        return 2 * mean_loss


class Huber(Objective):
    name = "huber"
    leaf_quantiles = (0.5,)

    def __init__(self, delta: float) -> None:
        self.delta = self.leaf_clip = delta

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.huber_delta)

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        losses.huber(rows.labels, rows.scores, self.delta, *out)

    def gradient_size(self, lowest_label: float, highest_label: float) -> float:
        return min(self.delta, highest_label - lowest_label)
