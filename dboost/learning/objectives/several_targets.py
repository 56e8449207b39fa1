"""Several targets, each with an output of its own under the same loss.

The outputs share the scales of the integer gradients, the penalties, the sample of rows and, with vector leaves,
the splits. So each target's derivatives are rescaled until all look alike, whatever the unit of its labels. The
leaves are scaled back, and a model's scores are what they would be for that target alone.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dboost.errors import DataError, ParameterError
from dboost.kernels.elementary import exp_each, log_each
from dboost.kernels.jit import Array
from dboost.kernels.several_targets import each_target
from dboost.learning.objectives.base import CompiledObjective, LossKernel, Objective, loss_address
from dboost.learning.objectives.deviances import Tweedie
from dboost.learning.rows import Rows
from dboost.model.ensemble import Target
from dboost.model.links import MULTI_LABEL

SUITABLE_OBJECTIVES = ("squared_error", "binary", "poisson", "gamma", "tweedie")
_LOG_OF_NOTHING = -30.0  # The base score of a count or an amount that is zero in every training row.


def check_takes_several(objective: Objective) -> None:
    if objective.name not in SUITABLE_OBJECTIVES:
        raise ParameterError(
            f"The objective {objective.name} takes one target. For several, choose one of "
            f"{', '.join(SUITABLE_OBJECTIVES)}, or train a model for each."
        )


def for_targets(objective: Objective, target: Target) -> Objective:
    """Return the objective as it is for one target, and otherwise one that applies it to each."""
    if not target.more_targets:
        return objective
    check_takes_several(objective)
    assert isinstance(objective, CompiledObjective)
    return EachTarget(objective, np.array(target.means), np.array(target.spreads))


def rows_of_target(rows: Rows, index: int) -> Rows:
    return replace(rows, targets=rows.targets[index : index + 1], scores=rows.scores[index : index + 1])


def _hessians_and_dispersions(single: Objective, means: Array, spreads: Array) -> tuple[Array, Array]:
    """Return each target's unit of hessians, and its squared gradient for a hessian of 1, before the first tree."""
    ones = np.ones(len(means))
    if not isinstance(single, Tweedie):
        return ones, ones if single.classifies else np.square(spreads)
    means = np.where(means > 0, means, 1.0)
    hessians = exp_each((2 - single.power) * log_each(means))
    dispersions = np.square(spreads / means) * hessians
    # As in `dboost.training.penalties`, rare events keep their small hessians, and so get the whole penalty.
    return np.maximum(hessians, np.minimum(1.0, dispersions)), dispersions


class EachTarget(CompiledObjective):
    """The loss is the mean over the targets of each one's loss, divided by its dispersion."""

    def __init__(self, single: CompiledObjective, means: Array, spreads: Array) -> None:
        self.single, self.name = single, single.name
        self.link = MULTI_LABEL if single.classifies else single.link
        self.outputs = self.kernel_labels = len(means)
        self.lowest_label, self.highest_label = single.lowest_label, single.highest_label
        self.largest_step, self.has_small_derivatives = single.largest_step, single.has_small_derivatives
        self._centres = means if single.link == "identity" else np.zeros(len(means))
        hessians, dispersions = _hessians_and_dispersions(single, means, spreads)
        self.leaf_units = self._units = np.sqrt(dispersions / hessians)
        divisors = np.column_stack([dispersions * len(means), self._units * hessians, hessians])
        self._factors = tuple((1 / divisors).ravel().tolist())

    @property
    def metrics(self) -> tuple[str, ...]:
        own = self.single.metrics[0]
        return (own if self.single.classifies else f"scaled_{own}",)

    def kernel(self) -> LossKernel:
        function, settings = self.single.kernel()
        return each_target, (float(loss_address(function)), *self._factors, *settings)

    def start_partial(self, rows: Rows) -> tuple[Any, ...]:
        """The sums are taken around the labels' means, which makes the base score of a constant exact."""
        rows = replace(rows, scores=rows.scores + self._centres[:, None])
        return tuple(self.single.start_partial(rows_of_target(rows, index)) for index in range(self.outputs))

    def base_score(self, total: tuple[Any, ...]) -> Array:
        return np.asarray(self._centres + np.array([self._base_score_of(own) for own in total]))

    def _base_score_of(self, total: Any) -> float:
        try:
            return float(self.single.base_score(total)[0])
        except DataError:  # Alone, a target of zeros is a mistake. Among others, it is one that never occurs.
            return _LOG_OF_NOTHING

    def report(self, mean_loss: float) -> float:
        return self.single.report(mean_loss)

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        return self.single.full_steps(steps * self._units[outputs], outputs, base[outputs])
