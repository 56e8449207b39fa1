"""Binned rows, as a shard keeps them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dboost.kernels.hashing import draw_uniform_for
from dboost.kernels.jit import Array
from dboost.learning.randomness import row_draws
from dboost.learning.scratch import Scratch
from dboost.training.protocol.resources import PageArray


@dataclass(frozen=True, eq=False)
class Page:
    """Some of a share, binned. A page never changes, so many fits can use it.

    Every page has the slots "bins" and "labels". It may have "weights", "offsets", "times", "groups", the keys
    of each large category under its column's name after "keys:", and "rows" if they are not consecutive.
    """

    dataset: str
    span: range
    rows: int
    arrays: Mapping[str, PageArray]

    def load(self, name: str, scratch: Scratch) -> Array | None:
        return self.arrays[name].load(scratch) if name in self.arrays else None

    def weights(self, scratch: Scratch) -> Array:
        return self.arrays["weights"].load(scratch) if "weights" in self.arrays else scratch.ones(self.rows)

    def row_numbers(self, scratch: Scratch) -> Array:
        return (
            self.arrays["rows"].load(scratch)
            if "rows" in self.arrays
            else np.arange(self.span.start, self.span.stop)
        )

    def draws(self, stream: np.uint64, scratch: Scratch, by_group: bool = False) -> Array:
        """A number in [0, 1) for each row. With `by_group`, rows of one group get the same."""
        draws = scratch.array("draws", (self.rows,))
        names = self.load("groups" if by_group and "groups" in self.arrays else "rows", scratch)
        if names is None:
            return row_draws(stream, self.span.start, draws)
        draw_uniform_for(np.uint64(stream), names, draws)
        return draws
