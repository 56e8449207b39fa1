"""A page is the unit in which a shard stores its binned rows, and in which threads work on them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dboost.kernels.hashing import draw_uniform, draw_uniform_for
from dboost.kernels.jit import Array
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.resources import PageArray


@dataclass(frozen=True, eq=False)
class Page:
    """Some rows of a partition, binned. A page never changes, so many fits can use it.

    Every page has the arrays "bins", and "labels" of shape (targets, rows). It may have side columns under their
    roles, such as "weight", and the keys of each large category column under its name after "keys:". The local
    minutes of date columns are likewise after "clocks:". A page of queries or of a sample has its rows' global
    numbers in "rows", because they are not consecutive.
    """

    span: range
    rows: int
    arrays: Mapping[str, PageArray]

    def load(self, name: str, scratch: Scratch) -> Array | None:
        return self.arrays[name].load(scratch) if name in self.arrays else None

    def weights(self, scratch: Scratch) -> Array:
        return self.arrays["weight"].load(scratch) if "weight" in self.arrays else scratch.ones(self.rows)

    def offsets(self, scratch: Scratch) -> Array | float:
        return self.arrays["offset"].load(scratch) if "offset" in self.arrays else 0.0

    def labels(self, scratch: Scratch) -> Array:
        """The labels of the first target."""
        labels: Array = self.arrays["labels"].load(scratch)[0]
        return labels

    def with_scores(self, scores: Array, scratch: Scratch) -> Rows:
        """The rows as objectives and metrics take them, with their own weights."""
        groups = self.load("group", scratch) if "rows" in self.arrays else None
        return Rows(self.arrays["labels"].load(scratch), scores, self.weights(scratch), groups)

    def row_numbers(self, scratch: Scratch) -> Array:
        numbers = self.load("rows", scratch)
        return np.arange(self.span.start, self.span.stop) if numbers is None else numbers

    def draws(self, stream: np.uint64, scratch: Scratch, by_group: bool = False) -> Array:
        """Draw a number in [0, 1) for each row. With `by_group`, the rows of one group get the same number."""
        draws = scratch.array("draws", (self.rows,))
        names = self.load("group" if by_group and "group" in self.arrays else "rows", scratch)
        if names is None:
            return draw_uniform(np.uint64(stream), self.span.start, draws)
        draw_uniform_for(np.uint64(stream), names, draws)
        return draws
