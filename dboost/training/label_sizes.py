"""How large the labels are, for losses whose gradients are signs or are clipped.

Such a gradient tells only on which side of its score a label lies. A product that sells ten a day and one that
sells a thousand then look alike, though the second has nearly all of the loss. Their *sizes* differ. A label's size
is its distance from the median.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import Objective
from dboost.learning.rows import Derivatives, Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards, not_replayed
from dboost.training.quantiles import BucketCounter, quantiles_of
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.requests import StatesRequest
from dboost.training.worker.row_state import TrainingState
from dboost.training.worker.shard import Shard

_UNEVEN = 2.0  # `LabelSizes.unevenness` is 1.2 for normal labels, and 1.3 for exponential ones.
# Statistics cap sizes at this many typical ones, or one wrong label could drown all others.
_LARGEST_SIZE = 1024


class LabelSizes(NamedTuple):
    median: float
    typical: float
    """The square of the mean root of those sizes that are not zero."""
    unevenness: float
    """The mean size over the square of the mean root. It is large if a few rows have most of the total."""

    @property
    def are_uneven(self) -> bool:
        return self.unevenness > _UNEVEN


def _sizes(labels: Array, median: float, cap: float) -> Array:
    return np.asarray(np.minimum(np.abs(labels - median), cap))


@dataclass
class SizeError(Objective):
    """The squared error of taking every label's size for the mean. A category's effect under it is its size."""

    median: float
    cap: float
    mean: float
    gradient_unit: float
    outputs: int = 1

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        errors = 1 - _sizes(rows.labels, self.median, self.cap) / self.mean
        out.losses[:], out.gradients[:], out.hessians[:] = errors * errors, errors * self.gradient_unit, 1.0


@dataclass(frozen=True)
class _Labels:
    """The training rows' labels, as one group."""

    weight_scale: float

    def count(self, shard: Shard, counter: BucketCounter) -> None:
        def work(state: TrainingState, scratch: Scratch) -> None:
            labels, weights = state.page.labels(scratch), state.weights(scratch)
            members, groups = np.zeros((1, len(labels)), np.uint32), np.zeros(1, np.int64)
            counter.add(members, groups, labels[None].copy(), weights, self.weight_scale, scratch)

        shard.fit.over_pages(work, TRAIN)


class SizeSums(NamedTuple):
    weight: ExactSum
    weight_off_median: ExactSum
    sizes: ExactSum
    roots: ExactSum


@dataclass(frozen=True)
class SumSizes(StatesRequest[SizeSums], replay=not_replayed):
    median: float
    cap: float = math.inf

    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> SizeSums:
        sizes, weights = _sizes(state.page.labels(scratch), self.median, self.cap), state.weights(scratch)
        terms = scratch.ones(len(sizes)), sizes > 0, sizes, np.sqrt(sizes)
        return SizeSums(*(ExactSum.of(values, weights) for values in terms))


def measure_label_sizes(shards: Shards, spec: FitSpec) -> LabelSizes | None:
    """Return None if the objective's own gradients show the labels' sizes, or if all labels are equal."""
    if spec.objective.leaf_quantiles is None:
        return None
    (median,) = quantiles_of(shards, _Labels(spec.weight_scale), np.array([0.5]), spec.rows).tolist()
    sums = shards.ask(SumSizes(median))
    if not (root := sums.roots / sums.weight_off_median) > 0:
        return None
    return LabelSizes(median, root * root, (sums.sizes / sums.roots) * (sums.weight / sums.roots))


def size_objective(shards: Shards, spec: FitSpec, sizes: LabelSizes) -> Objective:
    sums = shards.ask(SumSizes(sizes.median, cap := _LARGEST_SIZE * sizes.typical))
    return SizeError(sizes.median, cap, sums.sizes / sums.weight, spec.gradient_unit, spec.objective.outputs)
