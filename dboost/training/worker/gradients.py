"""Opening a round on one page: drawing its rows, storing their gradients and filling the roots."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.gradients import coarsen, store_gradients
from dboost.kernels.jit import Array
from dboost.learning import sampling
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.quantisation import Precision
from dboost.learning.randomness import stream
from dboost.learning.rows import Derivatives
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import FitSpec, GradientSummary, RoundStart
from dboost.training.worker.backends.accumulators import Accumulator
from dboost.training.worker.row_state import TrainingState

_NOISE_ROWS = 2**14  # About this many estimate a round's noise.


def draws_by_gradient(spec: FitSpec) -> bool:
    return spec.params.sampling == "gradient" and spec.params.subsample < 1 and not spec.params.resample_every


@dataclass(frozen=True)
class Gradients:
    spec: FitSpec
    layout: BinLayout
    opening: RoundStart
    accumulator: Accumulator | None

    def store(
        self, state: TrainingState, derivatives: Derivatives, weights: Array, bins: Array, scratch: Scratch
    ) -> GradientSummary:
        params, number = self.spec.params, self.opening.number
        if number and (
            params.sampling == "bootstrap" or (params.sampling == "uniform" and params.subsample < 1)
        ):
            factors = sampling.FACTORS[params.sampling](self._draws(state, scratch), params.subsample)
            weights = np.multiply(factors, weights, out=factors)
        opened, grad_hess = self._open(
            state, *derivatives[1:], weights, self.spec.gradient_unit, bins, scratch
        )
        if number and draws_by_gradient(self.spec):
            return opened._replace(
                sizes=sampling.count_sizes(sampling.gradient_sizes(grad_hess)[weights > 0])
            )
        return opened

    def resample(self, state: TrainingState, certain: float, scratch: Scratch) -> GradientSummary:
        grad_hess, share = state.grad_hess.load(scratch), self.spec.params.subsample
        factors = sampling.gradient_factors(
            self._draws(state, scratch), sampling.gradient_sizes(grad_hess), certain, share
        )
        factors *= state.weights(scratch) > 0
        gradients, hessians = (scratch.array(name, grad_hess.shape[:2]) for name in ("gradients", "hessians"))
        gradients[:], hessians[:] = grad_hess[..., 0], grad_hess[..., 1]
        return self._open(state, gradients, hessians, factors, 1.0, state.bins.load(scratch), scratch)[0]

    def _draws(self, state: TrainingState, scratch: Scratch) -> Array:
        return state.page.draws(stream("rows", self.spec.params.random_state, self.opening.number), scratch)

    def _open(
        self,
        state: TrainingState,
        gradients: Array,
        hessians: Array,
        weights: Array,
        unit: float,
        bins: Array,
        scratch: Scratch,
    ) -> tuple[GradientSummary, Array]:
        grad_hess = state.grad_hess.blank(scratch)
        largest = store_gradients(gradients, hessians, weights, unit, grad_hess)
        if self.spec.precision is Precision.COARSE:
            coarsen(grad_hess, state.page.span.start, int(stream("rounding", self.opening.number)) >> 33)
        state.grad_hess.save(grad_hess)
        node_ids = state.restart(weights, scratch)
        if self.accumulator:
            self.accumulator.add(bins, grad_hess, node_ids, scratch)
        needs_noise = self.opening.number == 0 or self.layout.has_large_categories
        noise = self._noise(state, grad_hess, weights, scratch) if needs_noise else None
        return GradientSummary((Largest(largest[0]), Largest(largest[1])), noise), grad_hess

    def _noise(
        self, state: TrainingState, grad_hess: Array, weights: Array, scratch: Scratch
    ) -> tuple[int, ExactSum, ExactSum]:
        step, page = self.spec.rows // _NOISE_ROWS | 1 if self.opening.number else 1, state.page
        rows = (
            page.row_numbers(scratch) % step == 0
            if "rows" in page.arrays
            else slice(-page.span.start % step, None, step)
        )
        some = grad_hess[:, rows].astype(np.float64)
        squares, hessians = np.square(some[..., 0]).ravel(), some[..., 1].ravel()
        return (
            int(np.count_nonzero(weights[rows])) * len(grad_hess),
            ExactSum.of(squares),
            ExactSum.of(hessians),
        )
