"""The values that the reducer and the shards exchange in each round."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dboost.cuda.card import CardHistograms
from dboost.kernels.jit import Array
from dboost.kernels.routing import Routing
from dboost.kernels.splitting import NODE
from dboost.kernels.vector_leaves import LeafVectors
from dboost.learning.histograms import Histograms
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.quantisation import GradientPrecision

AnyHistograms = Histograms | CardHistograms


@dataclass(frozen=True)
class RoundUpdate:
    """A finished round: what each node adds to the scores of the rows that end in it."""

    routing: Routing
    depth: int
    values: Array
    leaves: LeafVectors | None = None
    """If the trees have vector leaves, these take the place of the values."""

    @cached_property
    def trees(self) -> int:
        lefts = self.routing.lefts
        return len(lefts) - 2 * int(np.count_nonzero(lefts != np.arange(len(lefts))))

    @classmethod
    def constant(cls, values: Array) -> "RoundUpdate":
        return cls(Routing.of(np.zeros(len(values), NODE)), 0, values)


@dataclass(frozen=True)
class HistogramRequest:
    """Names the nodes whose histograms a pass is to fill."""

    nodes: Array
    precision: GradientPrecision
    features: Array | None
    """Bool of shape (trees, features): those that each tree may use, unless it is all of them."""


@dataclass(frozen=True)
class RoundStart:
    """Asks for a round's gradients to be computed and stored, and perhaps for the histograms of its roots."""

    number: int
    """Round 0 is never grown. It draws no sample, so that target statistics see every row."""
    precision: GradientPrecision | None = None
    """If this is coarse, the gradients are rounded to it."""
    roots: HistogramRequest | None = None


class GradientSummary(NamedTuple):
    """Describes the gradients that the shards have stored for a round."""

    largest: tuple[Largest, Largest]
    """The float32 bits of the largest gradient and hessian."""
    noise: tuple[int, ExactSum, ExactSum] | None = None
    """A number of sampled gradients, the sum of their squares, and the sum of their hessians."""
    sizes: Array | None = None
    """For sampling by gradient, how many rows have each size of gradient."""
    histograms: AnyHistograms | None = None


class RoundReply(NamedTuple):
    loss: ExactSum | None = None
    metrics: dict[str, tuple[Any, ...]] | None = None
    """Each metric's partial result, by validation set."""
    gradients: GradientSummary | None = None
    slow_disks: int = 0
    check_loss: ExactSum | None = None
    """The loss of a copied sample's check rows."""
