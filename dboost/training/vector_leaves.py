"""Fitting the leaves of a round's trees to all the outputs, as `dboost.learning.vector_leaves` describes."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import Routing
from dboost.kernels.vector_leaves import LeafVectors
from dboost.learning.quantisation import WIDE, Scales
from dboost.learning.vector_leaves import leaf_vectors
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Request, Shards, not_replayed
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class SumLeaves(Request[Array], replay=not_replayed, premerge=True):
    """Moves the training rows to their leaves, and replies with integer sums of shape (leaves, outputs, 2)."""

    routing: Routing
    leaf_of_node: Array
    scales: Scales

    def answer(self, shard: Shard) -> Array | None:
        return shard.fit.backends[TRAIN].sum_leaves(self.routing, self.leaf_of_node, self.scales)


def fit_vectors(
    shards: Shards,
    spec: FitSpec,
    routing: Routing,
    leaf_of_node: Array,
    largest: tuple[float, float],
    rate: float,
) -> LeafVectors:
    """Fit the leaves, which `leaf_of_node` numbers from 0. `largest` is as a `StartedRound` has it."""
    scales, of_node = WIDE.precision(largest, None, spec.rows).scales, leaf_of_node.astype(np.int32)
    gradients, hessians = shards.ask(SumLeaves(routing, of_node, scales)).transpose(2, 0, 1)
    gradients, hessians = gradients * (spec.gradient_unit / scales.gradient), hessians / scales.hessian
    return LeafVectors(of_node, leaf_vectors(gradients, hessians, spec.params, spec.objective, rate))
