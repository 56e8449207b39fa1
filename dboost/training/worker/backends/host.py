"""The passes of a fit on the CPU, for any form of bins.

Each thread makes one kernel call for the pages that are in memory. A page on disk is loaded first, and then goes
through the same kernels by itself. So does every page in a pass that needs Python, as a user's own objective does.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dboost.kernels import passes
from dboost.kernels.gradients import GradientRules
from dboost.kernels.jit import Array
from dboost.kernels.pages import PageQueue
from dboost.kernels.routing import PADDING, RUN, Routing, RowLists
from dboost.learning.histograms import Histograms
from dboost.learning.merging import ExactSum, merge
from dboost.learning.rows import Rows
from dboost.learning.sampling import count_sizes
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import Resources, Result
from dboost.training.worker.backends.accumulator import Accumulator, ReplyBuffers
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.backends.gradients import compiled_loss, gradient_rules, new_tally, summarise
from dboost.training.worker.backends.queues import OpenPage, PageTable, open_page, queue_of
from dboost.training.worker.row_state import PageState, TrainingState, spare_rows

_BINS = "bins", "columns"
_LISTS = "order", "runs"
_STARTED = "grad_hess", *_LISTS  # Starting a round writes these.
_Partials = dict[str, tuple[object, ...]]


class HostBackend(PageBackend):
    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        self._buffers = ReplyBuffers(resources)
        self._table, self._described = PageTable([]), list[object]()
        self._roots = RoundUpdate.constant(np.zeros(spec.objective.outputs)).routing

    @property
    @abstractmethod
    def _accumulator_type(self) -> type[Accumulator]: ...

    @property
    @abstractmethod
    def _form(self) -> Any:
        """The form of the bins, as `dboost.kernels.passes` takes it."""

    def _prepare_pages(self) -> None:
        """Make any arrays that speed up the passes. This is called when the pages or their bins have changed."""

    @cached_property
    def _loss(self) -> passes.Loss | None:
        return compiled_loss(self.spec.objective) if self.spec.boosting.is_sequential else None

    def histogram_capacity(self) -> int:
        return self._accumulator_type.capacity(self.layout, self.spec.quantiser, self.resources)

    def add_rounds(self, updates: Sequence[RoundUpdate], counts_sizes: bool = False) -> Array | None:
        def on_page(page: OpenPage, scratch: Scratch) -> Array | None:
            for update in updates:
                self._add_round(update, page.queue(without=_LISTS), scratch)
            if not (counts_sizes and isinstance(state := page.state, TrainingState)):
                return None
            rows = replace(
                state.page.with_scores(page.arrays["scores"], scratch), weights=state.weights(scratch)
            )
            return count_sizes(self.spec.grad_hess(rows, scratch), rows.weights)

        if not updates:
            return self._run(on_page, ["scores"], []) if counts_sizes else None
        return self._run(on_page, [*_BINS, "scores"], ["scores"])

    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> Histograms | None:
        self.make_room(len(routing.lefts))
        form, accumulator = self._form, self._accumulator(wanted, len(routing.lefts))

        def on_queue(queue: PageQueue, scratch: Scratch) -> None:
            if accumulator:
                passes.fill_pages(form, queue, routing, spare_rows(scratch), accumulator.fill(scratch))
            else:
                passes.move_pages(form, queue, routing, spare_rows(scratch))

        reads = [*_BINS, *(_STARTED if accumulator else _LISTS)]
        self._run(lambda page, scratch: on_queue(page.queue(), scratch), reads, _LISTS, accumulator, on_queue)
        return accumulator.histograms if accumulator else None

    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        self.make_room(len(update.values) if update else 0)
        start = start if self.dataset == TRAIN else None
        rules = self._rules(start.number) if start else None
        accumulator = self._accumulator(start.roots, self.spec.objective.outputs) if start else None
        on_page = partial(self._finish_page, update, finished, start, rules, accumulator)
        reads = [*_BINS, "scores", "row_numbers", *(_LISTS if update and update.depth else [])]
        writes = [*(["scores"] if update else []), *(_STARTED if start else [])]
        if not (update and update.depth and rules and accumulator and self._loss):
            reply = self._run(on_page, reads, writes, accumulator)
        else:
            on_queue = partial(self._finish_queue, update, rules, accumulator)
            reply = self._run(on_page, reads, writes, accumulator, on_queue)
            if self.spec.holdout:
                reply = merge(reply, self.resources.map_reduce(self._measure_resident, self._table.resident))
        reply = reply or RoundReply()
        return reply._replace(gradients=_with_histograms(reply.gradients, accumulator))

    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        sampler, rules = self.spec.round_sampler, self._rules(start.number)._replace(unit=1.0)
        accumulator = self._accumulator(start.roots, self.spec.objective.outputs)

        def on_page(page: OpenPage, scratch: Scratch) -> GradientSummary:
            state = page.state
            assert isinstance(state, TrainingState)
            grad_hess, draws = (
                page.arrays["grad_hess"],
                state.page.draws(sampler.stream(start.number), scratch),
            )
            factors = sampler.factors_by_gradient(draws, grad_hess, certain_size)
            factors *= state.weights(scratch) > 0
            gradients, hessians = (scratch.array(x, grad_hess.shape[:2]) for x in ("gradients", "hessians"))
            gradients[:], hessians[:] = grad_hess[..., 0], grad_hess[..., 1]
            return self._start_page(page, gradients, hessians, factors, rules, accumulator, scratch)

        summary = self._run(on_page, ["bins", "grad_hess", "row_numbers"], _STARTED, accumulator)
        return _with_histograms(summary, accumulator)

    def _run(
        self,
        on_page: Callable[[OpenPage, Scratch], Result],
        reads: Collection[str],
        writes: Collection[str],
        accumulator: Accumulator | None = None,
        on_queue: Callable[[PageQueue, Scratch], Result] | None = None,
    ) -> Result | None:
        """Merge what `on_queue` makes of the pages in memory, if it is given, and `on_page` of all the others."""
        # Every change to the pages, or to where their arrays lie, shows in this list.
        if (
            described := [self.layout, self.most_runs, *[state.bins for state in self.states]]
        ) != self._described:
            self._prepare_pages()
            self._table, self._described = PageTable(self.states), described
        table = self._table
        items: Sequence[PageState | PageQueue] = self.states
        if on_queue:  # The shared queue comes last, so that all the threads end together.
            items = [
                *table.spilled,
                *[queue_of(table.records)] * min(self.resources.threads, len(table.records)),
            ]

        def work(item: Any, scratch: Scratch) -> Result:
            if on_queue and type(item) is PageQueue:
                return on_queue(item, scratch)
            with open_page(item, reads, writes, scratch) as page:
                return on_page(page, scratch)

        def ahead(item: PageState | PageQueue) -> None:
            if isinstance(item, PageState):
                item.prefetch(reads)

        finish = accumulator.finish if accumulator else None
        return self.resources.map_reduce(work, items, finish, ahead=ahead if table.spilled else None)

    def _accumulator(self, wanted: HistogramRequest | None, nodes: int) -> Accumulator | None:
        if wanted is None or not self.states:
            return None
        return self._accumulator_type(wanted, nodes, self.layout, self.spec, self._buffers)

    def _rules(self, number: int) -> GradientRules:
        return gradient_rules(self.spec, number, needs_noise=bool(self.layout.large_categories.any()))

    def _add_round(self, update: RoundUpdate, queue: PageQueue, scratch: Scratch) -> None:
        outputs, rows = self.spec.objective.outputs, self._table.most_rows
        order = scratch.array("lent order", (outputs, rows + PADDING), np.uint16)
        runs = scratch.array("lent runs", (min(len(update.values), outputs * rows) + 2,), RUN)
        lent = RowLists(order, runs)
        passes.add_round(self._form, queue, update.routing, update.values, spare_rows(scratch), lent)

    def _finish_queue(
        self,
        update: RoundUpdate,
        rules: GradientRules,
        accumulator: Accumulator,
        queue: PageQueue,
        scratch: Scratch,
    ) -> RoundReply:
        assert self._loss is not None
        rows, tally = self._table.most_rows, new_tally()
        buffers = scratch.array("gradients", (3, self.spec.objective.outputs * rows))
        passes.finish_pages(
            self._form,
            queue,
            update.routing,
            update.values,
            spare_rows(scratch),
            accumulator.fill(scratch),
            self._loss,
            rules,
            tally,
            buffers,
            scratch.ones(rows),
        )
        return RoundReply(ExactSum.of_digits(tally.loss), None, summarise(tally, rules))

    def _finish_page(
        self,
        update: RoundUpdate | None,
        finished: int,
        start: RoundStart | None,
        rules: GradientRules | None,
        accumulator: Accumulator | None,
        page: OpenPage,
        scratch: Scratch,
    ) -> RoundReply:
        spec, objective, state, sums = self.spec, self.spec.objective, page.state, page.arrays["scores"]
        if update:  # The row lists are of this round, unless it has no splits.
            self._add_round(update, page.queue(without=() if update.depth else _LISTS), scratch)
        margin = state.base_margin.load(scratch) if state.base_margin else sums
        rows = state.page.with_scores(spec.boosting.scores(sums, margin, finished), scratch)
        if not isinstance(state, TrainingState):
            return RoundReply(metrics=self._measure(self.dataset, rows))
        metrics = self._measure_held_out(state, rows, scratch) if update else None
        rows = replace(rows, weights=state.weights(scratch))
        derivatives = objective.derivatives(rows, scratch)
        loss = ExactSum.of(derivatives.losses, objective.loss_weights(rows))
        if not (start and rules):
            return RoundReply(loss, metrics)
        if state.base_margin:
            derivatives = objective.derivatives(replace(rows, scores=margin), scratch)
        summary = self._start_page(page, *derivatives[1:], rows.weights, rules, accumulator, scratch)
        if start.number and spec.round_sampler.needs_gradients and not spec.round_sampler.takes_all_rows:
            summary = summary._replace(sizes=count_sizes(page.arrays["grad_hess"], rows.weights))
        return RoundReply(loss, metrics, summary)

    def _start_page(
        self,
        page: OpenPage,
        gradients: Array,
        hessians: Array,
        weights: Array,
        rules: GradientRules,
        accumulator: Accumulator | None,
        scratch: Scratch,
    ) -> GradientSummary:
        tally, spare, buffer = new_tally(), spare_rows(scratch), scratch.array("draws", weights.shape)
        passes.start_one_page(page.queue(), gradients, hessians, weights, rules, tally, buffer, spare)
        if accumulator:
            passes.fill_pages(self._form, page.queue(), self._roots, spare, accumulator.fill(scratch))
        return summarise(tally, rules)

    def _measure_resident(self, state: PageState, scratch: Scratch) -> RoundReply:
        assert isinstance(state, TrainingState)
        rows = state.page.with_scores(state.scores.load(scratch), scratch)
        return RoundReply(metrics=self._measure_held_out(state, rows, scratch))

    def _measure_held_out(self, state: TrainingState, rows: Rows, scratch: Scratch) -> _Partials | None:
        if not (self.spec.holdout and state.is_held_out):
            return None
        held_out = rows.take(np.flatnonzero(state.is_held_out.load(scratch)))
        return self._measure(self.spec.holdout.name, held_out)

    def _measure(self, dataset: str, rows: Rows) -> _Partials | None:
        return {dataset: tuple(x.partial(rows) for x in self.spec.metrics[dataset])} if len(rows) else None


def _with_histograms(
    summary: GradientSummary | None, accumulator: Accumulator | None
) -> GradientSummary | None:
    return summary._replace(histograms=accumulator.histograms) if summary and accumulator else summary
