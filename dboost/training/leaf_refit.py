"""Leaf values from the exact quantiles of their residuals, for losses that have no curvature."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.selection import sum_clipped
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards, not_replayed
from dboost.training.quantiles import BucketCounter, quantiles_of
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import StatesRequest
from dboost.training.worker.row_state import TrainingState
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class Residuals:
    """The training rows' labels less their scores, grouped by the leaf that each has reached."""

    leaf_of_node_id: Array
    weight_scale: float

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(state: TrainingState, scratch: Scratch) -> None:
            node_ids, residuals, weights = _residuals(state, scratch)
            counter.add(node_ids, self.leaf_of_node_id, residuals, weights, self.weight_scale, scratch)

        shard.fit.over_pages(work, TRAIN)


@dataclass(frozen=True)
class SumClipped(StatesRequest[Array], replay=not_replayed, premerge=True):
    """Replies with two sums for each leaf: of weighted residuals from `centres` over `clip`, and of weights."""

    residuals: Residuals
    centres: Array
    clip: float

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> Array:
        node_ids, residuals, weights = _residuals(state, scratch)
        leaves, scale = self.residuals.leaf_of_node_id, self.residuals.weight_scale
        sums = np.zeros((2, len(self.centres)), np.int64)
        sum_clipped(node_ids[0], leaves, residuals[0], weights, scale, self.centres, self.clip, sums)
        return sums


def _residuals(state: TrainingState, scratch: Scratch) -> tuple[Array, Array, Array]:
    rows = state.training_rows(scratch)
    residuals = np.subtract(rows.labels, rows.scores, out=scratch.array("gradients", rows.scores.shape))
    return state.node_ids(scratch), residuals, rows.weights


def refit_leaves(shards: Shards, spec: FitSpec, leaves: Array, outputs: Array, leaf_of_node: Array) -> Array:
    """The value of each of the ascending `leaves`, whose trees are of these `outputs`.

    The rows must have reached their nodes, and `leaf_of_node` gives each node's leaf.
    """
    objective = spec.objective
    assert objective.leaf_quantiles is not None
    positions = np.minimum(np.searchsorted(leaves, leaf_of_node), len(leaves) - 1)
    # A sampled row's weight is divided by its chance, and the sum of those must still fit an int64.
    shrink = spec.first_share / 16 if spec.sample_plan else 1.0
    residuals = Residuals(np.repeat(positions, 2), spec.weight_scale * shrink)
    values = quantiles_of(shards, residuals, np.take(objective.leaf_quantiles, outputs), spec.rows)
    if objective.leaf_clip is not None:
        # Residuals far below the clip would round to nothing.
        clip = min(objective.leaf_clip, 64 * spec.gradient_unit)
        sums, weights = shards.ask(SumClipped(residuals, values, clip))
        values = values + clip * sums / np.maximum(weights, 1)
    return values
