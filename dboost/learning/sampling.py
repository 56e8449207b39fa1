"""Which rows a round learns from."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dboost.kernels.drawing import SIZE_SHIFT, count_sizes, find_chances, list_drawn, measure_gradient_sizes
from dboost.kernels.elementary import exp_each
from dboost.kernels.gradients import count_times_drawn
from dboost.kernels.jit import Array
from dboost.learning.boosting import STRATEGIES
from dboost.learning.queries import query_starts
from dboost.learning.randomness import stream
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.params import TreeParams

MOST_SHARE = 1 / 3
"""An automatic sample is never larger than this, because drawing and copying it would then save too little."""
_ROWS_A_LEAF, _LEAST_ROWS, _ROUNDS_A_SAMPLE = 2**13, 2**18, 10
# `min_samples_leaf` counts sampled rows. An average leaf gets this many times that, so it seldom stops a split.
_LEAF_MARGIN = 64
# No row's chance is below this times the share, or a row of tiny gradient would weigh too much when drawn.
_LEAST_CHANCE = 0.25


@dataclass(frozen=True)
class RowSampler:
    """Turns a random number for each row into the factor on its weight, which is 0 if it is not drawn."""

    method: str = "uniform"
    share: float = 1.0
    seed: int = 0

    @property
    def takes_all_rows(self) -> bool:
        return self.share == 1 and self.method != "bootstrap"

    @property
    def needs_gradients(self) -> bool:
        return self.method == "gradient"

    def stream(self, number: int) -> np.uint64:
        """Return the seed of this round's random numbers."""
        return stream("rows", self.seed, number)

    @cached_property
    def times_by_draw(self) -> Array:
        """How often a row is drawn, as `count_times_drawn` takes it. With replacement that is Poisson."""
        if self.method == "uniform":
            return np.array([[0.0, 1.0], [self.share, -1.0]])
        chances = np.cumprod([exp_each(np.array([-self.share]))[0], *(self.share / np.arange(1, 16))])
        return np.column_stack([np.cumsum(chances), np.ones(len(chances))])

    def times_drawn(self, draws: Array) -> Array:
        """Replace each row's draw by how often the row is drawn."""
        count_times_drawn(draws, self.times_by_draw)
        return draws

    def choose(
        self, draws: Array, sizes: Array, weights: Array, certain_size: float | None, scratch: Scratch
    ) -> tuple[Array, Array]:
        """Return the drawn rows of positive weight, and factors on their weights that keep all sums unbiased."""
        if self.method == "bootstrap":
            factors = self.times_drawn(draws.copy()) / self.share
            return (rows := np.flatnonzero(factors * weights)), factors[rows]
        chances = self._chances(sizes, certain_size, scratch.array("chances", sizes.shape))
        rows = scratch.array("drawn rows", sizes.shape, np.int64)
        rows = rows[: list_drawn(draws, chances, weights, rows)]
        return rows, 1 / chances[rows]

    def resized(self, share: float, certain_size: float | None) -> tuple["RowSampler", float | None]:
        """Return a sampler without replacement for about another share of the rows, and its certain size."""
        if certain_size is None or share == 1:
            return RowSampler("uniform", share, self.seed), None
        return replace(self, share=share), certain_size * self.share / share

    def certain_size(self, counts: Array) -> float:
        """The size of gradient from which rows are always drawn, given the `counted_sizes` of all rows."""
        bins = np.flatnonzero(counts)
        sizes = ((2 * bins + 1) << SIZE_SHIFT - 1).astype(np.int32).view(np.float32)
        low, high = float(sizes[0]) / 2, float(sizes[-1]) / self.share * 2
        for _ in range(24):
            middle = math.sqrt(low * high)
            chances = self._chances(sizes, middle, np.empty(len(sizes)))
            too_many = np.cumsum(counts[bins] * chances)[-1] > self.share * counts.sum()
            low, high = (middle, high) if too_many else (low, middle)
        return low

    def _chances(self, sizes: Array, certain_size: float | None, chances: Array) -> Array:
        """By gradient, a row's chance is in proportion to its size. Otherwise it is the share."""
        if certain_size is None:
            chances.fill(self.share)
        else:
            find_chances(sizes, certain_size, self.share * _LEAST_CHANCE, chances)
        return chances


def sizes_of(gradients: Array, rows: Rows, unit: float, scratch: Scratch) -> tuple[Array, Array]:
    """Return the size and the weight by which each row is drawn. The rows of a query all get their means."""
    sizes = scratch.array("sizes", rows.weights.shape, np.float32)
    measure_gradient_sizes(gradients, rows.weights, unit, sizes)
    if rows.groups is None:
        return sizes, rows.weights
    lengths = np.diff(query_starts(rows.groups))
    queries = np.repeat(np.arange(len(lengths)), lengths)
    sizes[:], weights = ((np.bincount(queries, own) / lengths)[queries] for own in (sizes, rows.weights))
    return sizes, weights


def stored_sizes(grad_hess: Array) -> Array:
    """Return each row's size, from stored gradients of shape (outputs, rows, 2)."""
    sizes = np.empty(grad_hess.shape[1], np.float32)
    measure_gradient_sizes(grad_hess[..., 0], np.ones(len(sizes)), 1.0, sizes)
    return sizes


def counted_sizes(sizes: Array, weights: Array) -> Array:
    """Return a histogram of the sizes of the rows of positive weight, in bins that are 4% wide."""
    count_sizes(sizes, weights, counts := np.zeros(2 ** (31 - SIZE_SHIFT), np.int64))
    return counts


class SamplePlan(NamedTuple):
    """Says that trees grow on a copied sample, which is drawn again every so many rounds."""

    method: str
    first_share: float
    every: int
    grows: bool
    """Whether the share doubles whenever the sample proves too small."""


def plan_sample(params: TreeParams, rows: int) -> SamplePlan | None:
    """Return the plan for a table of this many rows, or None if it is to have no copied sample."""
    if not isinstance(params.subsample, str):
        every = params.resample_every
        return SamplePlan(params.sampling, params.subsample, every, grows=False) if every else None
    is_plain = params.sampling == "uniform" and not (params.resample_every or params.rebin_every)
    leaves = min(params.max_leaves or math.inf, 2.0 ** min(params.max_depth or 64, 64))
    wanted = max(_LEAST_ROWS, leaves * max(_ROWS_A_LEAF, _LEAF_MARGIN * params.min_samples_leaf))
    if not (is_plain and STRATEGIES[params.boosting].is_sequential) or wanted > MOST_SHARE * rows:
        return None
    return SamplePlan("gradient", wanted / rows, _ROUNDS_A_SAMPLE, grows=True)
