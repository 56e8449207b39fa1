"""What every objective provides."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.rows import Derivatives, Rows
from dboost.learning.scratch import Scratch
from dboost.params import Learning


class Objective(ABC):
    name: ClassVar[str]
    link: ClassVar[str] = "identity"
    classifies: ClassVar[bool] = False
    metrics: ClassVar[tuple[str, ...]]
    """What validation reports by default. The first is the objective's own loss."""
    outputs: int = 1

    @classmethod
    def create(cls, learning: Learning, classes: int) -> "Objective":
        return cls()

    @abstractmethod
    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        """Fill `out`. Each row's result must not depend on which other rows are there."""

    @abstractmethod
    def start_partial(self, rows: Rows) -> Any:
        """What the base score needs of these rows, as a result that merges."""

    @abstractmethod
    def base_score(self, total: Any) -> Array:
        """The best constant for each output, from the merged `start_partial`."""

    def report(self, mean_loss: float) -> float:
        """The mean loss as users know it."""
        return mean_loss

    def gradient_size(self, lowest_label: float, highest_label: float) -> float:
        """Roughly how large gradients get, so that they can be stored as float32."""
        return 1.0

    def derivatives(self, rows: Rows, scratch: Scratch) -> Derivatives:
        out = Derivatives(
            scratch.array("losses", rows.labels.shape),
            scratch.array("gradients", rows.scores.shape),
            scratch.array("hessians", rows.scores.shape),
        )
        with np.errstate(all="ignore"):
            self.differentiate(rows, out)
        return out
