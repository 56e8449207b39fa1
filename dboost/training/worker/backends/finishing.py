"""The pass that ends one round and starts the next.

`finish_queue` does it all in one kernel. `finish_page` takes the same steps with Python between them, for a page on
disk, an objective without a kernel, a forest, a sample by gradient or a validation set.
"""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from dboost.kernels import passes
from dboost.kernels.gradients import GradientRules, Tally
from dboost.kernels.intrinsics import kernel_address
from dboost.kernels.jit import Array
from dboost.kernels.pages import PageQueue
from dboost.kernels.routing import PADDING, RUN, Routing, RowLists
from dboost.kernels.sums import DIGITS
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.objectives.base import CompiledObjective, Objective
from dboost.learning.rows import Rows
from dboost.learning.sampling import count_sizes
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import GradientSummary, RoundReply, RoundUpdate
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.queues import OpenPage
from dboost.training.worker.row_state import PageState, TrainingState, spare_rows

LISTS = "order", "runs"
_NOISE_ROWS = 2**14  # About this many rows estimate a round's noise.
_ALL_ROWS = np.empty((0, 2))


def compiled_loss(objective: Objective) -> passes.Loss | None:
    """Return the objective as a pass can call it, or None if it needs Python, as a user's subclass may."""
    kind, hooks = type(objective), ("differentiate", "derivatives", "loss_weights")
    is_unchanged = all(getattr(kind, name) is getattr(CompiledObjective, name) for name in hooks)
    if not (isinstance(objective, CompiledObjective) and is_unchanged):
        return None
    (function, settings), line, table = objective.kernel(), np.empty(1), np.empty((1, 1))
    address = kernel_address(function, line, table, line, table, table, line)
    return passes.Loss(address, np.array(settings, np.float64))


def add_round(form: Any, update: RoundUpdate, page: OpenPage, scratch: Scratch, from_roots: bool) -> None:
    """Add a round to a page's scores. Unless it starts from the roots, a training page goes on from its lists."""
    outputs, rows = page.state.scores.shape
    order = scratch.array("lent order", (outputs, rows + PADDING), np.uint16)
    runs = scratch.array("lent runs", (min(len(update.values), outputs * rows) + 2,), RUN)
    queue = page.queue(without=LISTS if from_roots else ())
    passes.add_round(form, queue, update.routing, update.values, spare_rows(scratch), RowLists(order, runs))


@dataclass
class RoundStarting:
    """Stores the gradients of round `number` page by page, and fills its roots' histograms if they are wanted."""

    spec: FitSpec
    form: Any
    number: int
    accumulator: Accumulator | None
    needs_noise: bool
    """Whether splits on large categories must beat chance. Round 0 always measures the noise, on every row."""

    def __post_init__(self) -> None:
        spec, sampler, number = self.spec, self.spec.round_sampler, self.number
        is_drawn = number > 0 and not sampler.takes_all_rows and not sampler.needs_gradients
        self.rules = GradientRules(
            unit=float(spec.gradient_unit),
            rounding_seed=spec.quantiser.rounding_seed(number),
            stream=np.uint64(sampler.stream(number) if is_drawn else 0),
            times_by_draw=sampler.times_by_draw if is_drawn else _ALL_ROWS,
            noise_step=(spec.rows // _NOISE_ROWS | 1) * self.needs_noise if number else 1,
        )

    def store(
        self, page: OpenPage, gradients: Array, hessians: Array, weights: Array, scratch: Scratch
    ) -> GradientSummary:
        """Start the round on one page, and count the sizes of its gradients if rows are drawn by them."""
        sampler = self.spec.round_sampler
        summary = self._start(page, gradients, hessians, weights, self.rules, scratch)
        if self.number and sampler.needs_gradients and not sampler.takes_all_rows:
            return summary._replace(sizes=count_sizes(page.arrays["grad_hess"], weights))
        return summary

    def keep_drawn_rows(self, certain_size: float, page: OpenPage, scratch: Scratch) -> GradientSummary:
        state, grad_hess, sampler = page.state, page.arrays["grad_hess"], self.spec.round_sampler
        assert isinstance(state, TrainingState)
        draws = state.page.draws(sampler.stream(self.number), scratch)
        factors = sampler.factors_by_gradient(draws, grad_hess, certain_size)
        factors *= state.weights(scratch) > 0
        gradients, hessians = (scratch.array(name, grad_hess.shape[:2]) for name in ("gradients", "hessians"))
        gradients[:], hessians[:] = grad_hess[..., 0], grad_hess[..., 1]
        return self._start(page, gradients, hessians, factors, self.rules._replace(unit=1.0), scratch)

    def summarise(self, tally: Tally) -> GradientSummary:
        gradient, hessian = tally.largest.tolist()
        summary = GradientSummary((Largest(gradient), Largest(hessian)))
        if not self.rules.noise_step:
            return summary
        squares, hessians = ExactSum.of_digits(tally.noise_squares), ExactSum.of_digits(tally.noise_hessians)
        return summary._replace(noise=(int(tally.noise_count[0]), squares, hessians))

    def with_histograms(self, summary: GradientSummary | None) -> GradientSummary | None:
        """Add the roots' histograms to the merged summary of all pages."""
        if summary and self.accumulator:
            return summary._replace(histograms=self.accumulator.histograms)
        return summary

    def _start(
        self,
        page: OpenPage,
        gradients: Array,
        hessians: Array,
        weights: Array,
        rules: GradientRules,
        scratch: Scratch,
    ) -> GradientSummary:
        tally, spare, buffer = _new_tally(), spare_rows(scratch), scratch.array("draws", weights.shape)
        passes.start_one_page(page.queue(), gradients, hessians, weights, rules, tally, buffer, spare)
        if self.accumulator:
            roots = _roots(self.spec.objective.outputs)
            passes.fill_pages(self.form, page.queue(), roots, spare, self.accumulator.fill(scratch))
        return self.summarise(tally)


@dataclass
class RoundFinishing:
    """Adds round `finished` to one dataset's scores, measures the loss or the metrics, and may start the next."""

    spec: FitSpec
    form: Any
    dataset: str
    update: RoundUpdate | None
    finished: int
    starting: RoundStarting | None
    _tallies: list[Tally] = field(default_factory=list, init=False)

    def finish_queue(self, loss: passes.Loss, most_rows: int, queue: PageQueue, scratch: Scratch) -> None:
        """Finish the pages that this thread can take. `queues_reply` has the result of all threads."""
        update, starting = self.update, self.starting
        assert update and starting and starting.accumulator
        self._tallies += [tally := _new_tally()]
        fill, spare, ones = starting.accumulator.fill(scratch), spare_rows(scratch), scratch.ones(most_rows)
        buffers = scratch.array("gradients", (3, self.spec.objective.outputs * most_rows))
        passes.finish_pages(
            self.form,
            queue,
            update.routing,
            update.values,
            spare,
            fill,
            loss,
            starting.rules,
            tally,
            buffers,
            ones,
        )

    def queues_reply(self) -> RoundReply | None:
        if not (self._tallies and self.starting):
            return None
        *sums, largest = map(np.array, zip(*self._tallies, strict=True))
        total = Tally._make([*(each.sum(axis=0) for each in sums), largest.max(axis=0)])
        return RoundReply(ExactSum.of_digits(total.loss), None, self.starting.summarise(total))

    def finish_page(self, page: OpenPage, scratch: Scratch) -> RoundReply:
        spec, objective, state, sums = self.spec, self.spec.objective, page.state, page.arrays["scores"]
        if self.update:  # A round without splits may follow any other, so the lists cannot be trusted.
            add_round(self.form, self.update, page, scratch, from_roots=not self.update.depth)
        margin = state.base_margin.load(scratch) if state.base_margin else sums
        rows = state.page.with_scores(spec.boosting.scores(sums, margin, self.finished), scratch)
        if not isinstance(state, TrainingState):
            return self._measure(self.dataset, rows)
        reply = self._measure_held_out(state, rows, scratch) if self.update else RoundReply()
        rows = replace(rows, weights=state.weights(scratch))
        derivatives = objective.derivatives(rows, scratch)
        reply = reply._replace(loss=ExactSum.of(derivatives.losses, objective.loss_weights(rows)))
        if not self.starting:
            return reply
        if state.base_margin:
            derivatives = objective.derivatives(replace(rows, scores=margin), scratch)
        return reply._replace(gradients=self.starting.store(page, *derivatives[1:], rows.weights, scratch))

    def measure_finished(self, state: PageState, scratch: Scratch) -> RoundReply:
        """Measure the held-out rows of a page that `finish_queue` has finished."""
        assert isinstance(state, TrainingState)
        return self._measure_held_out(
            state, state.page.with_scores(state.scores.load(scratch), scratch), scratch
        )

    def _measure_held_out(self, state: TrainingState, rows: Rows, scratch: Scratch) -> RoundReply:
        if not (self.spec.holdout and state.is_held_out):
            return RoundReply()
        return self._measure(
            self.spec.holdout.name, rows.take(np.flatnonzero(state.is_held_out.load(scratch)))
        )

    def _measure(self, dataset: str, rows: Rows) -> RoundReply:
        if not len(rows):
            return RoundReply()
        return RoundReply(metrics={dataset: tuple(x.partial(rows) for x in self.spec.metrics[dataset])})


@cache
def _roots(outputs: int) -> Routing:
    return RoundUpdate.constant(np.zeros(outputs)).routing


def _new_tally() -> Tally:
    loss, squares, hessians = np.zeros((3, DIGITS), np.int64)
    return Tally(loss, squares, hessians, np.zeros(1, np.int64), np.zeros(2, np.int64))
