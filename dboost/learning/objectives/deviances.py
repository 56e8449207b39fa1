"""Counts, amounts and mixtures of the two, under a log link."""

import numpy as np

from dboost.errors import DataError
from dboost.kernels import losses
from dboost.kernels.elementary import exp_each, log_each
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import CompiledObjective, LossKernel, Objective
from dboost.learning.rows import Rows
from dboost.params import TreeParams


class Tweedie(CompiledObjective):
    name = "tweedie"
    link = "log"
    lowest_label = 0.0
    highest_label = 1e25  # Hessians grow with the label, and are stored as float32.
    largest_step = 2.0

    def __init__(self, power: float) -> None:
        self.power = power

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(params.tweedie_power)

    def kernel(self) -> LossKernel:
        return losses.tweedie, (self.power,)

    def start_partial(self, rows: Rows) -> tuple[ExactSum, ExactSum]:
        pull = rows.labels * exp_each((1 - self.power) * rows.scores[0])
        push = exp_each((2 - self.power) * rows.scores[0])
        return ExactSum.of(pull, rows.weights), ExactSum.of(push, rows.weights)

    def base_score(self, total: tuple[ExactSum, ExactSum]) -> Array:
        if total[0] == ExactSum():
            raise DataError(f"{self.name} needs a label above zero, but every training row has zero.")
        return log_each(np.array([total[0] / total[1]]))

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        """If labels are r times their predictions, the step is (r - 1) / (2 - power - (1 - power) r)."""
        above, below = 1 + (2 - self.power) * steps, 1 + (1 - self.power) * steps
        return log_each(np.maximum(above, 1e-3) / np.maximum(below, 1e-7))


class Poisson(Tweedie):
    name = "poisson"

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(1.0)


class Gamma(Tweedie):
    name = "gamma"
    lowest_label = 1e-300

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(2.0)
