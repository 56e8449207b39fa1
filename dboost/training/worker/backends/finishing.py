"""The pass that ends one round and starts the next.

For pages in memory, one kernel does it all. `finish_page` takes the same steps with Python between them, for a
page on disk, an objective without a kernel, a forest or a sample by gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from dboost.kernels import passes
from dboost.kernels.gradients import GradientRules, Tally
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS, PAGE, PageQueue
from dboost.kernels.routing import Routing
from dboost.kernels.sums import DIGITS
from dboost.learning.merging import ExactSum, Largest, merge
from dboost.learning.metrics.means import OwnLoss
from dboost.learning.objectives.base import CompiledObjective, LossKernel, Objective, loss_address
from dboost.learning.quantisation import rounding_seed
from dboost.learning.rows import Rows
from dboost.learning.sampling import counted_sizes, stored_sizes
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import CHECK, FitSpec
from dboost.training.protocol.messages import GradientSummary, RoundReply, RoundStart, RoundUpdate
from dboost.training.protocol.resources import Resources
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.adding import RoundAdder
from dboost.training.worker.backends.queues import OpenPage, PageTable, queue_of
from dboost.training.worker.row_state import PageState, TrainingState, room_of, threads_for

_NOISE_ROWS = 2**14  # About this many rows estimate a round's noise.
_ALL_ROWS = np.empty((0, 2))
_NO_PAGES = np.empty(0, PAGE)


def loss_kernel(objective: Objective) -> LossKernel | None:
    """Return the kernel that does all of an objective's work, or None if it needs Python, as a user's may."""
    kind, hooks = type(objective), ("differentiate", "derivatives", "loss_weights")
    is_unchanged = all(getattr(kind, name) is getattr(CompiledObjective, name) for name in hooks)
    return objective.kernel() if isinstance(objective, CompiledObjective) and is_unchanged else None


def compiled_loss(objective: Objective) -> passes.Loss | None:
    """Return an objective's `loss_kernel` as a pass can call it."""
    if (found := loss_kernel(objective)) is None:
        return None
    address, settings = loss_address(found[0]), found[1]
    assert isinstance(objective, CompiledObjective)
    return passes.Loss(address, np.array(settings, np.float64), objective.kernel_labels)


class RoundStarting:
    """Stores the gradients of a round page by page, and fills its roots' histograms if they are wanted."""

    def __init__(
        self,
        spec: FitSpec,
        form: Any,
        start: RoundStart,
        accumulator: Accumulator,
        layers: int,
        needs_noise: bool,
    ) -> None:
        """Round 0 always measures the noise, and on every row."""
        sampler, number, precision = spec.round_sampler, start.number, start.precision
        self._spec, self._form, self._number, self._accumulator = spec, form, number, accumulator
        self.filling = start.roots and accumulator.begin(start.roots, spec.trees, layers)
        self.signs = spec.signs(number)
        loss, squares, hessians = np.zeros((3, DIGITS), np.int64)
        self.tally = Tally(loss, squares, hessians, np.zeros(1, np.int64), np.zeros(2, np.int64))
        self._sizes: dict[Scratch, Array] = {}
        is_drawn = number > 0 and not sampler.takes_all_rows and not sampler.needs_gradients
        self._counts_sizes = number > 0 and not sampler.takes_all_rows and sampler.needs_gradients
        self.needs_host = self._counts_sizes or number == 0
        """Whether Python goes on to read the stored gradients, so that a card gains nothing by making them."""
        scales = (precision.scales.gradient, precision.scales.hessian) if precision else (1.0, 1.0)
        self.rules = GradientRules(
            unit=float(spec.gradient_unit),
            rounding_seed=rounding_seed(number) if precision and precision.is_coarse else -1,
            rounding_scales=scales,
            stream=np.uint64(sampler.stream(number) if is_drawn else 0),
            times_by_draw=sampler.times_by_draw if is_drawn else _ALL_ROWS,
            noise_step=(int(spec.rows * spec.first_share) // _NOISE_ROWS | 1) * needs_noise if number else 1,
        )

    def store(
        self, page: OpenPage, gradients: Array, hessians: Array, weights: Array, scratch: Scratch
    ) -> None:
        """Start the round on one page, and count the sizes of its gradients if rows are drawn by them."""
        self._start(page, gradients, hessians, weights, self.rules, scratch)
        if self._counts_sizes:
            counts = counted_sizes(stored_sizes(_by_output(page)), weights)
            self._sizes[scratch] = np.add(counts, self._sizes.get(scratch, 0))

    def keep_drawn_rows(self, certain_size: float, page: OpenPage, scratch: Scratch) -> None:
        state, grad_hess, sampler = page.state, _by_output(page), self._spec.round_sampler
        assert isinstance(state, TrainingState)
        draws = state.page.draws(sampler.stream(self._number), scratch)
        rows, own = sampler.choose(
            draws, stored_sizes(grad_hess), state.weights(scratch), certain_size, scratch
        )
        (factors := np.zeros(len(draws)))[rows] = own
        gradients, hessians = (scratch.array(name, grad_hess.shape[:2]) for name in ("gradients", "hessians"))
        gradients[:], hessians[:] = grad_hess[..., 0], grad_hess[..., 1]
        self._start(page, gradients, hessians, factors, self.rules._replace(unit=1.0), scratch)

    def hand_over(self, scratch: Scratch) -> None:
        """Each thread calls this after its last page."""
        self._fill_roots(queue_of(_NO_PAGES), scratch)

    def summary(self) -> GradientSummary:
        """Describe all the pages, once all threads have ended."""
        tally, (gradient, hessian) = self.tally, self.tally.largest.tolist()
        noise = None
        if self.rules.noise_step:
            sums = map(ExactSum.of_digits, (tally.noise_squares, tally.noise_hessians))
            noise = int(tally.noise_count[0]), next(sums), next(sums)
        sizes = reduce(merge, self._sizes.values(), None)
        histograms = self._accumulator.result(self.filling.fill) if self.filling else None
        return GradientSummary((Largest(gradient), Largest(hessian)), noise, sizes, histograms)

    def _start(
        self,
        page: OpenPage,
        gradients: Array,
        hessians: Array,
        weights: Array,
        rules: GradientRules,
        scratch: Scratch,
    ) -> None:
        spare, buffer = room_of(scratch).spare, scratch.array("draws", weights.shape)
        passes.start_one_page(
            page.queue(), gradients, hessians, weights, rules, self.signs, self.tally, buffer, spare
        )
        self._fill_roots(page.queue(), scratch)

    def _fill_roots(self, queue: PageQueue, scratch: Scratch) -> None:
        if filling := self.filling:
            roots, room = roots_of(self._spec.trees), room_of(scratch, filling.room_words)
            passes.fill_pages(self._form, queue, roots, filling.fill, filling.whole, room)


@dataclass
class RoundFinishing:
    """Adds round `finished` to one dataset's scores, measures the loss or the metrics, and may start the next."""

    spec: FitSpec
    dataset: str
    has_update: bool
    """Whether this pass adds trees. Held-out rows are measured only then."""
    finished: int
    starting: RoundStarting | None
    adder: RoundAdder | None = None
    """This adds the trees to each page's scores, unless a card has done so."""

    def queue_finisher(
        self, form: Any, update: RoundUpdate, loss: passes.Loss, queue: PageQueue, most_rows: int
    ) -> Callable[[Scratch], None]:
        """Return the work of each thread on the pages in memory. Afterwards `queue_reply` has their loss."""
        starting = self.starting
        assert starting and starting.filling
        (fill, whole, _), words = starting.filling, starting.filling.room_words
        routing, values, leaves = update.routing, update.values, update.leaves
        arguments = fill, whole, loss, starting.rules, starting.signs, starting.tally, _ones()
        shape = 3, self.spec.objective.outputs * most_rows

        def finish_queue(scratch: Scratch) -> None:
            buffers = scratch.array("gradients", shape)
            passes.finish_pages(
                form, queue, routing, values, leaves, *arguments, buffers, room_of(scratch, words)
            )

        return finish_queue

    def queue_reply(self) -> RoundReply:
        assert self.starting
        return RoundReply(ExactSum.of_digits(self.starting.tally.loss))

    def measure_resident(self, table: PageTable, loss: passes.Loss, resources: Resources) -> RoundReply:
        """Measure a scored dataset's pages in memory. A kernel sums the loss, if that is wanted."""
        totals = np.zeros((2, DIGITS), np.int64)
        work = partial(passes.sum_losses, table.queue(), loss, totals, _ones())
        shape, threads = (3, self.spec.objective.outputs * table.most_rows), threads_for(table.rows)
        if self.dataset == CHECK or any(self._is_loss()):
            resources.on_threads(lambda scratch: work(scratch.array("gradients", shape)), threads)
        return self.measure_scored(table.resident, tuple(map(ExactSum.of_digits, totals)), resources)

    def measure_scored(
        self, states: Sequence[PageState], loss_and_weight: tuple[ExactSum, ...], resources: Resources
    ) -> RoundReply:
        """Add a scored dataset's other metrics to the sums that a kernel has made of these pages."""
        if self.dataset == CHECK:
            return RoundReply(check_loss=loss_and_weight[0])
        metrics, is_loss = self.spec.metrics[self.dataset], self._is_loss()

        def measure_others(state: PageState, scratch: Scratch) -> tuple[Any, ...]:
            rows = state.page.with_scores(state.scores.load(scratch), scratch)
            return tuple([None if own else x.partial(rows) for x, own in zip(metrics, is_loss, strict=True)])

        others = None if all(is_loss) else resources.map_reduce(measure_others, states)
        partials: Any = merge(others, tuple([loss_and_weight if own else None for own in is_loss]))
        return RoundReply(metrics={self.dataset: partials})

    def _is_loss(self) -> list[bool]:
        """Tell for each metric whether it is the mean of what the objective's kernel computes."""
        is_plain = type(self.spec.objective).losses is Objective.losses
        return [is_plain and type(metric) is OwnLoss for metric in self.spec.metrics[self.dataset]]

    def finish_page(self, page: OpenPage, scratch: Scratch) -> RoundReply:
        spec, objective, state, sums = self.spec, self.spec.objective, page.state, page.arrays["scores"]
        if self.adder:
            self.adder.add(page, scratch)
        margin = state.base_margin.load(scratch) if state.base_margin else sums
        rows = state.page.with_scores(spec.boosting.scores(sums, margin, self.finished), scratch)
        if self.dataset == CHECK:
            losses = objective.derivatives(rows, scratch).losses
            return RoundReply(check_loss=ExactSum.of(losses, objective.loss_weights(rows)))
        if not isinstance(state, TrainingState):
            return self._measure(self.dataset, rows)
        reply = self._measure_held_out(state, rows, scratch) if self.has_update else RoundReply()
        rows = replace(rows, weights=state.weights(scratch))
        derivatives = objective.derivatives(rows, scratch)
        reply = reply._replace(loss=ExactSum.of(derivatives.losses, objective.loss_weights(rows)))
        if not self.starting:
            return reply
        if state.base_margin:
            derivatives = objective.derivatives(replace(rows, scores=margin), scratch)
        self.starting.store(page, *derivatives[1:], rows.weights, scratch)
        return reply

    def measure_finished(self, state: PageState, scratch: Scratch) -> RoundReply:
        """Measure the held-out rows of a page that the kernel has finished."""
        assert isinstance(state, TrainingState)
        rows = state.page.with_scores(state.scores.load(scratch), scratch)
        return self._measure_held_out(state, rows, scratch)

    def _measure_held_out(self, state: TrainingState, rows: Rows, scratch: Scratch) -> RoundReply:
        if not (self.spec.holdout and state.is_held_out):
            return RoundReply()
        held_out = np.flatnonzero(state.is_held_out.load(scratch))
        return self._measure(self.spec.holdout.name, rows.take(held_out))

    def _measure(self, dataset: str, rows: Rows) -> RoundReply:
        if not len(rows):
            return RoundReply()
        return RoundReply(metrics={dataset: tuple(x.partial(rows) for x in self.spec.metrics[dataset])})


def _by_output(page: OpenPage) -> Array:
    """Return each output's stored gradients and hessians."""
    return page.arrays.get("output_gradients", page.arrays["grad_hess"])


@cache
def roots_of(trees: int) -> Routing:
    return RoundUpdate.constant(np.zeros(trees)).routing


@cache
def _ones() -> Array:
    return np.ones(MOST_PAGE_ROWS)
