"""The values that the reducer and the shards exchange during a fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.splitting import NODE
from dboost.learning.histograms import Histograms
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.metrics.base import Metric
from dboost.learning.objectives import OBJECTIVES
from dboost.learning.objectives.base import Objective
from dboost.learning.quantisation import MANY_ROWS, Precision, Scales
from dboost.params import TreeParams
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.holdout import Holdout

# With many rows, and this much hessian under every step, rounding gradients to 11 bits adds far less noise
# than the labels have.
_COARSE_DAMPING = 0.1
_NARROW_SPREAD = 14  # Bits between the heaviest weight and a typical one that packed hessians can spare.


@dataclass(frozen=True)
class FitSpec:
    params: TreeParams
    objective: Objective
    layout: BinLayout
    """Of the pages."""
    rows: int
    """In the training dataset, held-out rows included."""
    group: str | None
    gradient_unit: float
    weight_scale: float
    """Turns the pages' weights into integers whose sum fits an int64."""
    weighted: bool
    weight_spread: float
    """How many bits the heaviest row's weight lies above a typical one, before class weights."""
    holdout: Holdout | None
    metrics: Mapping[str, tuple[Metric, ...]]
    """By validation set, the holdout included."""
    class_weights: tuple[float, ...] | None = None
    penalty_scale: float = 1.0
    """What default penalties are multiplied by. Those in `params` already are."""

    @property
    def precision(self) -> Precision:
        params = self.params
        positive = [weight for weight in self.class_weights or () if weight > 0] or [1.0]
        if self.weight_spread + math.frexp(max(positive))[1] - math.frexp(min(positive))[1] > _NARROW_SPREAD:
            return Precision.WIDE
        unweighted = (
            not (self.weighted or self.class_weights or params.resample_every)
            and params.sampling == "uniform"
        )
        damped = params.reg_lambda + params.min_child_weight >= _COARSE_DAMPING
        # A user's subclass inherits the promise of small derivatives, but need not keep it.
        is_bounded = self.objective.has_small_derivatives and self.objective.name in OBJECTIVES
        is_coarse = is_bounded and unweighted and damped and self.rows >= MANY_ROWS
        return Precision.COARSE if is_coarse else Precision.PLAIN


class StartingSums(NamedTuple):
    start: Any
    """The objective's `start_partial` of the training rows."""
    classes: dict[int, ExactSum] | None
    """Each class's weight."""
    weight: ExactSum
    """What the training loss is a mean over."""
    held_rows: int


class Routing(NamedTuple):
    """The splits of one round so far, as `dboost.kernels.routing.route` takes them."""

    features: Array
    lefts: Array
    goes_right: Array

    @classmethod
    def of(cls, nodes: Array) -> "Routing":
        is_split = nodes["left"] > 0
        lefts = np.where(is_split, nodes["left"], np.arange(len(nodes), dtype=np.int32))
        return cls(nodes["feature"] * is_split, lefts, nodes["goes_right"] * is_split[:, None])


@dataclass(frozen=True)
class RoundUpdate:
    """A finished round: what each node adds to the scores of the rows that end in it."""

    routing: Routing
    depth: int
    values: Array

    @classmethod
    def constant(cls, values: Array) -> "RoundUpdate":
        return cls(Routing.of(np.zeros(len(values), NODE)), 0, values)


@dataclass(frozen=True)
class HistogramRequest:
    """Which nodes' histograms to fill."""

    nodes: Array
    outputs: Array
    """Each node's output. They ascend."""
    scales: Scales


@dataclass(frozen=True)
class RoundStart:
    """How to begin a round."""

    number: int
    """Round 0 is never grown. It draws no sample, so that target statistics see every row."""
    roots: HistogramRequest | None = None


class GradientSummary(NamedTuple):
    """What the stored gradients of a round are like."""

    largest: tuple[Largest, Largest]
    """The float32 bits of the largest gradient and hessian."""
    noise: tuple[int, ExactSum, ExactSum] | None = None
    """Of some rows: how many, and the sums of their squared gradients and of their hessians."""
    sizes: Array | None = None
    """For sampling by gradient, how many rows have each size."""
    histograms: Histograms | None = None


class RoundReply(NamedTuple):
    loss: ExactSum | None = None
    metrics: dict[str, tuple[Any, ...]] | None = None
    """By validation set, each metric's partial result."""
    opened: GradientSummary | None = None
    slow_disks: int = 0
