"""Regression to the mean."""

import math

import numpy as np

from dboost.kernels import losses
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import CompiledObjective, LossKernel
from dboost.learning.rows import Rows


class SquaredError(CompiledObjective):
    name = "squared_error"
    metrics = ("rmse",)

    def kernel(self) -> LossKernel:
        return losses.squared_error, ()

    def start_partial(self, rows: Rows) -> tuple[ExactSum, ExactSum]:
        return ExactSum.of(rows.labels - rows.scores[0], rows.weights), ExactSum.of(rows.weights)

    def base_score(self, total: tuple[ExactSum, ExactSum]) -> Array:
        return np.array([total[0] / total[1]])

    def report(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)

    def gradient_size(self, lowest_label: float, highest_label: float) -> float:
        return highest_label - lowest_label
