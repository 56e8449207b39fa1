"""What every objective provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dboost.kernels.intrinsics import kernel_address
from dboost.kernels.jit import Array
from dboost.learning.rows import Derivatives, Rows
from dboost.learning.scratch import Scratch
from dboost.model.links import class_count
from dboost.params import TreeParams

LossKernel = tuple[Callable[..., None], tuple[float, ...]]


@cache
def loss_address(function: Callable[..., None]) -> int:
    """Return the address by which other kernels in this process call a loss's kernel."""
    line, table = np.empty(1), np.empty((1, 1))
    return kernel_address(function, line, table, line, table, table, line)


class Objective(ABC):
    """A loss for trees to minimise. One of your own needs only a `name` and `differentiate`."""

    name: str = "custom"
    link: str = "identity"
    """How scores become predictions: identity or log, or for classes logit or softmax."""
    outputs: int = 1
    more_labels: tuple[str, ...] = ()
    """The number columns that the loss reads beside the target. They follow it in `Rows.targets`."""
    lowest_label: float = -math.inf
    highest_label: float = math.inf
    largest_step: float = math.inf
    """Bounds a leaf's Newton step, for losses whose curvature changes fast."""
    leaf_units: Array | None = None
    """If the derivatives are rescaled, each output's Newton steps are multiples of its entry here."""
    has_small_derivatives: bool = False
    """Whether gradients lie within 1 of zero, and hessians within 1/2."""
    needs_queries: bool = False
    """Whether `Rows` must hold whole queries."""
    needs_event: bool = False
    """Whether the target is a time that may be censored. The event is then the last line of `Rows.targets`."""
    costly_metrics: tuple[str, ...] = ()
    """More metrics that `evaluate` reports by default. They are too slow to compute in every round."""
    base_score_steps: int = 0
    """The most Newton steps that improve `base_score`, for a loss whose best constant has no closed form."""
    leaf_quantiles: tuple[float, ...] | None = None
    """If set, each output's leaves take this quantile of their residuals, not the Newton step."""
    leaf_clip: float | None = None
    """If set, each leaf then moves by the mean of its remaining residuals, which are clipped to this size."""

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> "Objective":
        return cls()

    def for_rows(self, rows: int) -> "Objective":
        """The objective to use on a table this long."""
        return self

    def for_uneven_labels(self, typical_size: float) -> "Objective":
        """The objective to use if it has `leaf_quantiles`, and a few labels are far beyond a typical size."""
        return self

    @property
    def classifies(self) -> bool:
        return class_count(self.link, self.outputs) is not None

    @property
    def metrics(self) -> tuple[str, ...]:
        """What validation reports by default. The first is the objective's own loss."""
        return (self.name,)

    @abstractmethod
    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        """Fill the arrays of `out`. A row's result must not depend on which other rows, or queries, are there."""

    def start_partial(self, rows: Rows) -> Any:
        """What the base score needs of these rows, as a result that merges."""
        return None

    def base_score(self, total: Any) -> Array:
        """The best constant for each output, from the merged `start_partial`."""
        return np.zeros(self.outputs)

    def losses(self, rows: Rows) -> Array:
        """Each row's loss as the model's predictions would incur it."""
        return self.derivatives(rows, Scratch()).losses

    def loss_weights(self, rows: Rows) -> Array:
        return rows.weights

    def report(self, mean_loss: float) -> float:
        """Turn the mean loss into the figure that is reported, such as its root for squared error."""
        return mean_loss

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        """For a forest: the best values of leaves of these outputs, from their Newton steps at the base score."""
        return steps

    def gradient_size(self, lowest_label: float, highest_label: float) -> float:
        """Roughly how large gradients get, so that they can be stored as float32."""
        return 1.0

    def derivatives(self, rows: Rows, scratch: Scratch) -> Derivatives:
        out = Derivatives(
            scratch.array("losses", rows.labels.shape),
            scratch.array("gradients", rows.scores.shape),
            scratch.array("hessians", rows.scores.shape),
        )
        self.differentiate(rows, out)
        return out


class CompiledObjective(Objective):
    """An objective whose derivatives come from a kernel, which a pass can call without returning to Python."""

    kernel_labels: int = 1
    """How many label columns the kernel reads."""

    @abstractmethod
    def kernel(self) -> LossKernel:
        """Return a kernel with the arguments of those in `dboost.kernels.losses`, and its settings."""

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        function, settings = self.kernel()
        function(
            rows.targets[: self.kernel_labels].reshape(-1), rows.scores, *out, np.array(settings, np.float64)
        )
