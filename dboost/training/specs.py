"""The values that the reducer and the shards exchange during a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.metrics.base import Metric
from dboost.learning.objectives.base import Objective
from dboost.learning.sampling import Holdout
from dboost.learning.scaling import Scales
from dboost.params import Learning
from dboost.training.layout import Layout


@dataclass(frozen=True)
class FitSpec:
    learning: Learning
    objective: Objective
    layout: Layout
    rows: int
    """In the training dataset, held-out rows included."""
    gradient_unit: float
    holdout: Holdout | None
    metrics: Mapping[str, tuple[Metric, ...]]
    """By validation set, the holdout included."""


class Begun(NamedTuple):
    start: Any
    """The objective's `start_partial` of the training rows."""
    weight: ExactSum
    held_rows: int
    negated_capacity: Largest
    """How many histograms the tightest shard can fill in one pass."""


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
class Update:
    """A finished round: what each node adds to the scores of the rows that end in it."""

    routing: Routing
    depth: int
    values: Array


@dataclass(frozen=True)
class HistogramOrder:
    """Which nodes' histograms to fill."""

    nodes: Array
    outputs: Array
    """Each node's output. They ascend."""
    scales: Scales


class Advanced(NamedTuple):
    loss: ExactSum | None = None
    metrics: dict[str, tuple[Any, ...]] | None = None
    """By validation set, each metric's partial result."""
    largest: tuple[Largest, Largest] | None = None
    """The float32 bits of the largest gradient and hessian."""
    histograms: Array | None = None
