"""What every shard and the reducer know of a fit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dboost.kernels.gradients import store_gradients
from dboost.kernels.jit import Array
from dboost.learning.boosting import STRATEGIES
from dboost.learning.boosting.gradient import GradientBoosting
from dboost.learning.metrics.base import Metric
from dboost.learning.objectives import OBJECTIVES
from dboost.learning.objectives.base import Objective
from dboost.learning.quantisation import COARSE, MANY_ROWS, PLAIN, WIDE, AdaptiveQuantiser, Quantiser
from dboost.learning.randomness import stream
from dboost.learning.rows import Rows
from dboost.learning.sampling import RowSampler, SamplePlan
from dboost.learning.scratch import Scratch
from dboost.learning.vector_leaves import draw_signs, trees_a_round
from dboost.params import TreeParams
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.narrowing import Narrowing

CHECK = "\0check"
"""The dataset of a sample's check rows, under a name that no validation set has."""

# With many rows, and this much hessian under every step, rounding gradients to 11 bits adds far less noise
# than the labels have.
_COARSE_DAMPING = 0.1
_NARROW_SPREAD = 14  # Packed hessians can spare this many bits between the heaviest weight and a typical one.


@dataclass(frozen=True)
class FitSpec:
    params: TreeParams
    objective: Objective
    layout: BinLayout
    """The bin layout that the fit begins with, before target statistics and calendar features are added."""
    rows: int
    """The number of rows in the training dataset, held-out rows included."""
    group: str | None
    gradient_unit: float
    """Gradients are stored as float32 multiples of this."""
    weight_scale: float
    """The factor that turns the pages' weights into integers whose sum fits an int64."""
    weighted: bool
    weight_spread: float
    """How many bits the heaviest row's weight lies above a typical one, before class weights."""
    holdout: Holdout | None
    metrics: Mapping[str, tuple[Metric, ...]]
    """The metrics of each validation set, the holdout included."""
    class_weights: tuple[float, ...] | None = None
    penalty_scale: float = 1.0
    """The factor on default penalties. The penalties in `params` include it already."""
    sample_plan: SamplePlan | None = None
    narrowings: Mapping[str, Narrowing] = field(default_factory=dict)
    """By dataset, how to get pages of `layout` where the stored ones have more features."""

    @cached_property
    def boosting(self) -> GradientBoosting:
        return STRATEGIES[self.params.boosting](self.params, self.objective)

    @cached_property
    def round_sampler(self) -> RowSampler:
        """The sampler that each round applies. It takes all rows if the pages are a copied sample already."""
        if self.sample_plan:
            return RowSampler()
        return RowSampler(self.params.sampling, float(self.params.subsample), self.params.random_state)

    @cached_property
    def trees(self) -> int:
        """How many trees each round grows."""
        outputs = self.objective.outputs
        return trees_a_round(self.params, outputs) if self.params.vector_leaves else outputs

    def signs(self, number: int) -> Array | None:
        """Return the signs of the projections that a round's trees split on, if they have vector leaves."""
        if not self.params.vector_leaves:
            return None
        outputs, is_softmax = self.objective.outputs, self.objective.link == "softmax"
        return draw_signs(self.params.random_state, number, self.trees, outputs, are_mixed=is_softmax)

    @property
    def first_share(self) -> float:
        """The share of the rows that the training pages hold at first."""
        return self.sample_plan.first_share if self.sample_plan else 1.0

    @cached_property
    def quantiser(self) -> Quantiser:
        params, positive = self.params, [weight for weight in self.class_weights or () if weight > 0] or [1.0]
        if self.weight_spread + math.frexp(max(positive))[1] - math.frexp(min(positive))[1] > _NARROW_SPREAD:
            return WIDE
        if self.rows < MANY_ROWS or self.round_sampler.needs_gradients:
            return PLAIN
        is_weighted = self.weighted or self.class_weights or self.sample_plan or params.sampling != "uniform"
        damping = params.reg_lambda + params.min_child_weight
        # A user's subclass inherits the promise of small derivatives, but need not keep it.
        is_bounded = self.objective.has_small_derivatives and self.objective.name in OBJECTIVES
        is_bounded &= not params.vector_leaves  # A projection adds up many derivatives.
        if is_bounded and damping >= _COARSE_DAMPING and not is_weighted:
            return COARSE
        return AdaptiveQuantiser(damping=damping)

    def root_paths(self, number: int) -> Array:
        """Return the hashes from which all the random choices of each tree of a round are made."""
        seed = self.params.random_state
        return np.array([stream("tree", seed, number, tree) for tree in range(self.trees)], np.uint64)

    def with_class_weights(self, rows: Rows) -> Rows:
        if not self.class_weights:
            return rows
        return replace(rows, weights=rows.weights * np.take(self.class_weights, rows.labels.astype(np.intp)))

    def grad_hess(self, rows: Rows, scratch: Scratch) -> Array:
        """The weighted gradients and hessians of these rows, as a fit would store them."""
        grad_hess = scratch.array("grad_hess", (*rows.scores.shape, 2), np.float32)
        _, gradients, hessians = self.objective.derivatives(rows, scratch)
        store_gradients(gradients, hessians, rows.weights, self.gradient_unit, grad_hess)
        return grad_hess
