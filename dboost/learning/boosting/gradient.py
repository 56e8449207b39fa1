"""Gradient boosting, which other strategies extend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.objectives.base import Objective
from dboost.params import TreeParams


@dataclass(frozen=True)
class GradientBoosting:
    """Each round fits the gradients at the scores so far, and adds a share of its trees to them."""

    name: ClassVar[str] = "gradient"
    defaults: ClassVar[Mapping[str, Any]] = {}
    """The parameters that have other defaults under this strategy."""
    is_sequential: ClassVar[bool] = True
    """Whether a round builds on the earlier ones. If not, every round is grown at the base margin."""

    params: TreeParams
    objective: Objective

    @property
    def largest_step(self) -> float:
        """The bound on steps while a tree grows. With `leaf_units` it is the loosest of the outputs' bounds."""
        units = self.objective.leaf_units
        return self.objective.largest_step / (1.0 if units is None else float(units.min()))

    def leaf_values(self, steps: Array, outputs: Array, base_score: Array) -> Array:
        """What nodes add to the score, from their Newton steps or refitted values and their trees' outputs."""
        if (units := self.objective.leaf_units) is not None:
            steps = np.clip(steps * units[outputs], -self.objective.largest_step, self.objective.largest_step)
        with np.errstate(over="ignore"):
            return steps * self.params.learning_rate

    def scores(self, sums: Array, base_margin: Array, rounds: int) -> Array:
        """The model's scores, where `sums` is the base margin plus the trees of this many rounds."""
        return sums
