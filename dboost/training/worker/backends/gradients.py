"""Starting a round on one page: drawing its rows, storing their gradients and filling the roots' histograms."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.gradients import store_gradients
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.rows import Derivatives
from dboost.learning.sampling import count_sizes
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import GradientSummary
from dboost.training.protocol.page import Page
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.row_state import TrainingState

_NOISE_ROWS = 2**14  # About this many rows estimate a round's noise.


@dataclass(frozen=True)
class GradientWriter:
    spec: FitSpec
    number: int
    """The number of the round that is being started."""
    accumulator: Accumulator | None
    needs_noise: bool
    """Whether splits on large categories must beat chance. Round 0 always measures the noise."""

    def store(
        self, state: TrainingState, derivatives: Derivatives, weights: Array, bins: Array, scratch: Scratch
    ) -> GradientSummary:
        sampler = self.spec.round_sampler
        is_sampled = self.number > 0 and not sampler.takes_all_rows
        if is_sampled and not sampler.needs_gradients:
            factors = sampler.times_drawn(state.page.draws(sampler.stream(self.number), scratch))
            weights = np.multiply(factors, weights, out=factors)
        unit = self.spec.gradient_unit
        summary, grad_hess = self._write(state, *derivatives[1:], weights, unit, bins, scratch)
        if is_sampled and sampler.needs_gradients:
            return summary._replace(sizes=count_sizes(grad_hess, weights))
        return summary

    def keep_drawn_rows(self, state: TrainingState, certain_size: float, scratch: Scratch) -> GradientSummary:
        grad_hess, sampler = state.grad_hess.load(scratch), self.spec.round_sampler
        draws = state.page.draws(sampler.stream(self.number), scratch)
        factors = sampler.factors_by_gradient(draws, grad_hess, certain_size)
        factors *= state.weights(scratch) > 0
        gradients, hessians = (scratch.array(name, grad_hess.shape[:2]) for name in ("gradients", "hessians"))
        gradients[:], hessians[:] = grad_hess[..., 0], grad_hess[..., 1]
        return self._write(state, gradients, hessians, factors, 1.0, state.bins.load(scratch), scratch)[0]

    def with_histograms(self, summary: GradientSummary | None) -> GradientSummary | None:
        """Add the roots' histograms to the merged summary of all pages."""
        if summary and self.accumulator:
            return summary._replace(histograms=self.accumulator.histograms)
        return summary

    def _write(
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
        largest_gradient, largest_hessian = store_gradients(gradients, hessians, weights, unit, grad_hess)
        self.spec.quantiser.round(grad_hess, state.page.span.start, self.number)
        state.grad_hess.save(grad_hess)
        node_ids = state.move_to_roots(weights, scratch)
        if self.accumulator:
            self.accumulator.add(bins, grad_hess, node_ids, scratch)
        measures_noise = self.needs_noise or self.number == 0
        noise = self._noise(state.page, grad_hess, weights, scratch) if measures_noise else None
        return GradientSummary((Largest(largest_gradient), Largest(largest_hessian)), noise), grad_hess

    def _noise(
        self, page: Page, grad_hess: Array, weights: Array, scratch: Scratch
    ) -> tuple[int, ExactSum, ExactSum]:
        step = self.spec.rows // _NOISE_ROWS | 1 if self.number else 1
        rows: slice | Array = slice(-page.span.start % step, None, step)
        if "rows" in page.arrays:  # The page's rows are not consecutive.
            rows = page.row_numbers(scratch) % step == 0
        some = grad_hess[:, rows].astype(np.float64)
        count = int(np.count_nonzero(weights[rows])) * len(grad_hess)
        return count, ExactSum.of(np.square(some[..., 0]).ravel()), ExactSum.of(some[..., 1].ravel())
