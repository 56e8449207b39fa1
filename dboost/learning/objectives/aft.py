"""Times until an event, some of them censored, under the accelerated failure time model."""

from dataclasses import dataclass

import numpy as np

from dboost.errors import DataError
from dboost.kernels.elementary import exp_each, log_each
from dboost.kernels.jit import Array
from dboost.kernels.survival import DISTRIBUTIONS, failure_time
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import CompiledObjective, LossKernel
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.params import TreeParams


@dataclass
class FailureTime(CompiledObjective):
    """The score is the log of the median time. The labels are the time, and 1 if the event was observed then."""

    distribution: str
    scale: float
    zero_time: float

    name = "aft"
    link = "log"
    lowest_label = 0.0
    needs_event = True
    kernel_labels = 2
    base_score_steps = 50
    costly_metrics = ("concordance",)

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> "FailureTime":
        """A scale or a zero time that is not given is 1 until `dboost.training.driver.survival` estimates it."""
        return cls(params.aft_distribution, params.aft_scale or 1.0, params.aft_zero_time or 1.0)

    def kernel(self) -> LossKernel:
        return failure_time, (DISTRIBUTIONS.index(self.distribution), self.scale, self.zero_time)

    def log_times(self, rows: Rows) -> Array:
        return log_each(np.where(rows.labels > 0, rows.labels, self.zero_time))

    def start_partial(self, rows: Rows) -> tuple[ExactSum, ExactSum]:
        weights = rows.weights * rows.targets[1]
        return ExactSum.of(self.log_times(rows) - rows.scores[0], weights), ExactSum.of(weights)

    def base_score(self, total: tuple[ExactSum, ExactSum]) -> Array:
        """Return the mean log of the observed times, from which Newton steps go on."""
        if total[1] == ExactSum():
            raise DataError(
                "aft needs an observed event, but every training row is censored. The event column must be true "
                "where the event happened."
            )
        return np.array([total[0] / total[1]])

    def survival(self, times: Array, scores: Array) -> Array:
        """Return the chance to outlast each time, of shape (rows, times), for scores of shape (1, rows)."""
        count, scratch = scores.shape[1], Scratch()
        chances, targets, weights = np.zeros((count, len(times))), np.zeros((2, count)), np.ones(count)
        for position in np.flatnonzero(np.isfinite(times)):
            targets[0] = times[position]  # The likelihood of a censored row is its chance to last that long.
            losses = self.derivatives(Rows(targets, np.ascontiguousarray(scores), weights), scratch).losses
            chances[:, position] = exp_each(-losses)
        return chances
