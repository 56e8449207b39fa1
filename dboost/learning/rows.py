"""What objectives and metrics see of the data."""

from dataclasses import dataclass
from typing import NamedTuple

from dboost.kernels.jit import Array


@dataclass(frozen=True)
class Rows:
    """Some rows of one table. Labels, scores and weights are float64."""

    targets: Array
    """The labels, of shape (targets, rows). A class is its position in the model's classes."""
    scores: Array
    """Shape (outputs, rows), before the link."""
    weights: Array
    """Shape (rows,). A row of weight zero does not count."""
    groups: Array | None = None
    """For an objective that needs queries: an int64 for each row, equal within a query. Queries are whole."""

    @property
    def labels(self) -> Array:
        """The labels of the first target, which is the only one for most objectives."""
        labels: Array = self.targets[0]
        return labels

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, positions: Array) -> "Rows":
        groups = None if self.groups is None else self.groups[positions]
        targets, scores = self.targets.take(positions, axis=1), self.scores.take(positions, axis=1)
        return Rows(targets, scores, self.weights[positions], groups)


class Derivatives(NamedTuple):
    """Unweighted losses of shape (rows,), and their gradients and hessians of shape (outputs, rows)."""

    losses: Array
    gradients: Array
    hessians: Array
