"""Which rows a fit holds out, and which a round learns from."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.randomness import row_draws, stream
from dboost.learning.scratch import Scratch
from dboost.params import Learning


@dataclass(frozen=True)
class Holdout:
    """The rows of the training dataset that validate instead: those whose draw is under `share`."""

    name: str
    share: float
    seed: int

    def mask(self, first_row: int, rows: int) -> Array:
        return row_draws(stream("holdout", self.seed), first_row, np.empty(rows)) < self.share


def sampled_weights(
    learning: Learning, number: int, first_row: int, weights: Array, scratch: Scratch
) -> Array:
    """The rows' weights in round `number`, which are zero for those that it leaves out."""
    if learning.subsample == 1.0:
        return weights
    draws = row_draws(
        stream("rows", learning.random_state, number), first_row, scratch.array("draws", weights.shape)
    )
    np.less(draws, learning.subsample, out=draws)
    draws *= weights
    return draws
