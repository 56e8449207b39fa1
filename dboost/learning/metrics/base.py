"""What every metric provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass
from dboost.learning.objectives.base import Objective
from dboost.learning.rows import Rows


class Metric(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def higher_is_better(self) -> bool: ...

    def partial(self, rows: Rows) -> Any:
        """What the score needs of these rows, as a result that `dboost.learning.merging.merge` merges."""

    def finish(self, total: Any) -> float:
        """The score, from the merged partial results."""


@dataclass(frozen=True)
class MetricContext:
    """What a built-in metric knows of the model, and of the whole table that it scores."""

    objective: Objective
    typical_label: float
    weight_scale: float
    """The factor that turns weights into integers whose sum fits an int64."""
    positive: PositiveClass
    target_means: tuple[float, ...] = ()
    """The `typical_label` of each of several targets."""
    segments: int = 1
    """How many sets of rows are scored at once. They share the memory for curves."""

    def integer_weights(self, rows: Rows) -> Array:
        return np.asarray(np.rint(rows.weights * self.weight_scale).astype(np.int64))


@dataclass(frozen=True)
class BuiltInMetric:
    name: str
    context: MetricContext


def finish_metrics(metrics: Sequence[Metric], totals: Sequence[Any]) -> dict[str, float]:
    """Each metric's value by its name, from its merged partial results."""
    return {metric.name: float(metric.finish(total)) for metric, total in zip(metrics, totals, strict=True)}
