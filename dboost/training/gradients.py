"""Opening a round on one page: drawing its rows, storing their gradients and filling the roots."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.gradients import coarsen, store_gradients
from dboost.kernels.jit import Array
from dboost.learning import sampling
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.randomness import stream
from dboost.learning.rows import Derivatives
from dboost.learning.scaling import Precision
from dboost.learning.scratch import Scratch
from dboost.training.accumulator import Accumulator
from dboost.training.layout import Layout
from dboost.training.specs import FitSpec, Opened, Opening
from dboost.training.states import TrainingState

_NOISE_ROWS = 2**14  # About this many estimate a round's noise.


def draws_by_gradient(spec: FitSpec) -> bool:
    return (
        spec.learning.sampling == "gradient"
        and spec.learning.subsample < 1
        and not spec.learning.resample_every
    )


@dataclass(frozen=True)
class Gradients:
    spec: FitSpec
    layout: Layout
    opening: Opening
    accumulator: Accumulator | None

    def store(
        self, state: TrainingState, derivatives: Derivatives, weights: Array, bins: Array, scratch: Scratch
    ) -> Opened:
        learning, number = self.spec.learning, self.opening.number
        if number and (
            learning.sampling == "bootstrap" or (learning.sampling == "uniform" and learning.subsample < 1)
        ):
            factors = sampling.FACTORS[learning.sampling](self._draws(state, scratch), learning.subsample)
            weights = np.multiply(factors, weights, out=factors)
        opened, pairs = self._open(state, *derivatives[1:], weights, self.spec.gradient_unit, bins, scratch)
        if number and draws_by_gradient(self.spec):
            return opened._replace(sizes=sampling.count_sizes(sampling.gradient_sizes(pairs)[weights > 0]))
        return opened

    def resample(self, state: TrainingState, certain: float, scratch: Scratch) -> Opened:
        pairs, share = state.pairs.load(scratch), self.spec.learning.subsample
        factors = sampling.gradient_factors(
            self._draws(state, scratch), sampling.gradient_sizes(pairs), certain, share
        )
        factors *= state.weights(scratch) > 0
        gradients, hessians = (scratch.array(name, pairs.shape[:2]) for name in ("gradients", "hessians"))
        gradients[:], hessians[:] = pairs[..., 0], pairs[..., 1]
        return self._open(state, gradients, hessians, factors, 1.0, state.bins.load(scratch), scratch)[0]

    def _draws(self, state: TrainingState, scratch: Scratch) -> Array:
        return state.page.draws(stream("rows", self.spec.learning.random_state, self.opening.number), scratch)

    def _open(
        self,
        state: TrainingState,
        gradients: Array,
        hessians: Array,
        weights: Array,
        unit: float,
        bins: Array,
        scratch: Scratch,
    ) -> tuple[Opened, Array]:
        pairs = state.pairs.blank(scratch)
        largest = store_gradients(gradients, hessians, weights, unit, pairs)
        if self.spec.precision is Precision.COARSE:
            coarsen(pairs, state.page.span.start, int(stream("rounding", self.opening.number)) >> 33)
        state.pairs.save(pairs)
        places = state.restart(weights, scratch)
        if self.accumulator:
            self.accumulator.add(bins, pairs, places, scratch)
        needs_noise = self.opening.number == 0 or self.layout.has_large_categories
        noise = self._noise(state, pairs, weights, scratch) if needs_noise else None
        return Opened((Largest(largest[0]), Largest(largest[1])), noise), pairs

    def _noise(
        self, state: TrainingState, pairs: Array, weights: Array, scratch: Scratch
    ) -> tuple[int, ExactSum, ExactSum]:
        step, page = self.spec.rows // _NOISE_ROWS | 1 if self.opening.number else 1, state.page
        rows = (
            page.row_numbers(scratch) % step == 0
            if "rows" in page.slots
            else slice(-page.span.start % step, None, step)
        )
        some = pairs[:, rows].astype(np.float64)
        squares, hessians = np.square(some[..., 0]).ravel(), some[..., 1].ravel()
        return int(np.count_nonzero(weights[rows])) * len(pairs), ExactSum.of(squares), ExactSum.of(hessians)
