"""Random forests."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from dboost.kernels.jit import Array
from dboost.learning.boosting.gradient import GradientBoosting
from dboost.model.predictor import average


class RandomForest(GradientBoosting):
    """A random forest grows its trees independently of one another, and predicts their mean."""

    name = "forest"
    defaults: ClassVar[Mapping[str, Any]] = {"sampling": "bootstrap", "subsample": 1.0}
    is_sequential = False

    @property
    def largest_step(self) -> float:
        """There is no bound, because no later round makes up for a step that was cut short."""
        return math.inf

    def leaf_values(self, steps: Array, outputs: Array, base_score: Array, rate: float) -> Array:
        is_refitted = self.objective.leaf_quantiles is not None
        return steps if is_refitted else self.objective.full_steps(steps, outputs, base_score)

    def scores(self, sums: Array, base_margin: Array, rounds: int) -> Array:
        return average(base_margin, sums, rounds)
