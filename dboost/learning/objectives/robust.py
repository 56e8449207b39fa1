"""Losses that are linear in large errors. They have no curvature there, so their leaves are refitted.

Their hessians only steer the splits, and are usually 1. But the same gradients are worth more where the errors are
large, since a leaf there moves further. So with labels of very uneven size, a hessian falls as its error grows.
"""

import copy
from dataclasses import replace

import numpy as np

from dboost.kernels import losses
from dboost.kernels.jit import Array
from dboost.learning.objectives.base import CompiledObjective, LossKernel, Objective
from dboost.learning.rows import Rows
from dboost.params import TreeParams

_DECAY = 8  # A hessian halves at an error of a typical label's size over this.


class RobustLoss(CompiledObjective):
    hessian_decay = 0.0

    def for_uneven_labels(self, typical_size: float) -> Objective:
        adapted = copy.copy(self)
        adapted.hessian_decay = _DECAY / typical_size
        return adapted


class Quantile(RobustLoss):
    name = "quantile"
    link = "sorted"

    def __init__(self, levels: tuple[float, ...]) -> None:
        self.leaf_quantiles, self.outputs = levels, len(levels)

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.quantile)

    def kernel(self) -> LossKernel:
        return losses.pinball, (*(self.leaf_quantiles or ()), self.hessian_decay)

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


class Huber(RobustLoss):
    name = "huber"
    leaf_quantiles = (0.5,)

    def __init__(self, delta: float) -> None:
        self.delta = self.leaf_clip = delta

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.huber_delta)

    def kernel(self) -> LossKernel:
        return losses.huber, (self.delta, self.hessian_decay)

    def gradient_size(self, lowest_label: float, highest_label: float) -> float:
        return min(self.delta, highest_label - lowest_label)
