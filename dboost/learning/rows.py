"""What objectives and metrics see of the data."""

from dataclasses import dataclass
from typing import NamedTuple

from dboost.kernels.jit import Array


@dataclass(frozen=True)
class Rows:
    """Some rows of one table. All arrays are float64."""

    labels: Array
    """Shape (rows,). A class is its position in the model's classes."""
    scores: Array
    """Shape (outputs, rows), before the link."""
    weights: Array
    """Shape (rows,). A row of weight zero does not count."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, positions: Array) -> "Rows":
        return Rows(self.labels[positions], self.scores.take(positions, axis=1), self.weights[positions])


class Derivatives(NamedTuple):
    """Unweighted losses of shape (rows,), and their gradients and hessians of shape (outputs, rows)."""

    losses: Array
    gradients: Array
    hessians: Array
