"""A shard's side of exact quantiles: the values that they are taken of."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.selection import tally_buckets
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.learning.selection import Buckets
from dboost.training.protocol.holdout import Positions
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.worker.row_state import TrainingState
from dboost.training.worker.shard import Shard


class BucketCounter:
    """Each thread counts into buckets of its own."""

    def __init__(self, ranges: Array, size: int) -> None:
        self._ranges, self._size = ranges, size
        self._buckets: dict[Scratch, Buckets] = {}

    def add(
        self, members: Array, group_of: Array, values: Array, weights: Array, scale: float, scratch: Scratch
    ) -> None:
        if scratch not in self._buckets:
            self._buckets[scratch] = Buckets.empty(len(self._ranges), self._size)
        tally_buckets(members, group_of, values, weights, scale, self._ranges, self._buckets[scratch].cells)

    def total(self) -> Buckets | None:
        return reduce(merge, self._buckets.values(), None)


class Population(Protocol):
    def count(self, shard: Shard, counter: BucketCounter) -> None: ...


@dataclass(frozen=True)
class Residuals:
    """The training rows' labels less their scores, grouped by the leaf that each has reached."""

    leaf_of_node: Array
    weight_scale: float

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(state: TrainingState, scratch: Scratch) -> None:
            node_ids, residuals, weights = self._of(state, scratch)
            counter.add(node_ids, self.leaf_of_node, residuals, weights, self.weight_scale, scratch)

        shard.fit.over_training(work)

    def clipped_sums(self, shard: Shard, centres: Array, clip: float) -> Array | None:
        """Integers of shape (2, leaves): weighted residuals about `centres` in units of `clip`, and weights."""

        def work(state: TrainingState, scratch: Scratch) -> Array:
            node_ids, residuals, weights = self._of(state, scratch)
            leaves, scaled = self.leaf_of_node[node_ids[0]], weights * self.weight_scale
            sums = np.zeros((2, len(centres)), np.int64)
            np.add.at(
                sums[0],
                leaves,
                (np.clip((residuals[0] - centres[leaves]) / clip, -1, 1) * scaled).astype(np.int64),
            )
            np.add.at(sums[1], leaves, scaled.astype(np.int64))
            return sums

        return shard.fit.over_training(work)

    def _of(self, state: TrainingState, scratch: Scratch) -> tuple[Array, Array, Array]:
        rows = state.learning_rows(scratch)
        residuals = np.subtract(rows.labels, rows.scores, out=scratch.array("gradients", rows.scores.shape))
        return state.node_ids.load(scratch), residuals, rows.weights


@dataclass(frozen=True)
class FoldPositions:
    """The positions of all rows of the training dataset, grouped by stratum."""

    positions: Positions

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(page: Page, scratch: Scratch) -> None:
            strata, positions = self.positions.of(page, scratch)
            groups = np.arange(self.positions.strata)
            counter.add(strata[None], groups, positions[None], scratch.ones(page.rows), 1.0, scratch)

        shard.resources.map_reduce(work, [page for page in shard.pages if page.dataset == TRAIN])
