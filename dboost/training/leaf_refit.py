"""Leaf values from the exact quantiles of their residuals, over all shards."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.selection import select_quantiles
from dboost.training.protocol.messages import FitSpec
from dboost.training.protocol.requests import Shards
from dboost.training.quantiles import Population, Residuals
from dboost.training.worker.requests import CountBuckets, SumClipped


def quantiles_of(shards: Shards, population: Population, levels: Array, rows: int) -> Array:
    return select_quantiles(
        lambda ranges, size: shards.ask(CountBuckets(population, ranges, size)), levels, rows
    )


def refit_leaves(shards: Shards, spec: FitSpec, leaves: Array, outputs: Array, owners: Array) -> Array:
    """The value of each of the ascending `leaves`, whose trees are of these `outputs`.

    The rows must have reached their nodes, and `owners` gives each node's leaf.
    """
    objective = spec.objective
    assert objective.leaf_quantiles is not None
    leaf_of_node = np.minimum(np.searchsorted(leaves, owners), len(leaves) - 1)
    # A drawn row's weight is divided by its chance.
    shrink = spec.params.subsample / 16 if spec.params.resample_every else 1.0
    residuals = Residuals(np.repeat(leaf_of_node, 2), spec.weight_scale * shrink)
    values = quantiles_of(shards, residuals, np.take(objective.leaf_quantiles, outputs), spec.rows)
    if objective.leaf_clip is not None:
        # Residuals far below the clip would round to nothing.
        clip = min(objective.leaf_clip, 64 * spec.gradient_unit)
        sums, weights = shards.ask(SumClipped(residuals, values, clip))
        values = values + clip * sums / np.maximum(weights, 1)
    return values
