"""The passes of a fit on the CPU, for any form of bins.

Each thread makes one kernel call for the pages that are in memory. A page on disk is loaded first, and then goes
through the same kernels by itself. So does every page in a pass that needs Python, as a user's own objective does.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from dboost.kernels import passes
from dboost.kernels.jit import Array
from dboost.kernels.pages import PageQueue
from dboost.kernels.routing import Routing
from dboost.learning.histograms import Histograms
from dboost.learning.merging import merge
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
from dboost.training.worker.backends.finishing import (
    LISTS,
    RoundFinishing,
    RoundStarting,
    add_round,
    compiled_loss,
)
from dboost.training.worker.backends.queues import OpenPage, PageTable, open_page, queue_of
from dboost.training.worker.row_state import PageState, TrainingState, spare_rows

_BINS = "bins", "columns"
_STARTED = "grad_hess", *LISTS  # Starting a round writes these.


class HostBackend(PageBackend):
    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        self._buffers = ReplyBuffers(resources)
        self._table, self._described = PageTable([]), list[object]()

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
                add_round(self._form, update, page, scratch, from_roots=True)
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

        reads = [*_BINS, *(_STARTED if accumulator else LISTS)]
        self._run(lambda page, scratch: on_queue(page.queue(), scratch), reads, LISTS, accumulator, on_queue)
        return accumulator.histograms if accumulator else None

    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        self.make_room(len(update.values) if update else 0)
        starting = self._starting(start) if start and self.dataset == TRAIN else None
        finishing = RoundFinishing(self.spec, self._form, self.dataset, update, finished, starting)
        accumulator, has_splits = starting.accumulator if starting else None, update and update.depth
        reads = [*_BINS, "scores", "row_numbers", *(LISTS if has_splits else [])]
        writes = [*(["scores"] if update else []), *(_STARTED if starting else [])]
        if has_splits and accumulator and self._loss:
            table = self._current_table()
            on_queue = partial(finishing.finish_queue, self._loss, table.most_rows)
            reply = self._run(finishing.finish_page, reads, writes, accumulator, on_queue)
            reply = merge(reply, finishing.queues_reply())
            if self.spec.holdout:
                reply = merge(reply, self.resources.map_reduce(finishing.measure_finished, table.resident))
        else:
            reply = self._run(finishing.finish_page, reads, writes, accumulator)
        reply = reply or RoundReply()
        return reply._replace(gradients=starting.with_histograms(reply.gradients)) if starting else reply

    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        starting, reads = self._starting(start), ["bins", "grad_hess", "row_numbers"]
        on_page = partial(starting.keep_drawn_rows, certain_size)
        return starting.with_histograms(self._run(on_page, reads, _STARTED, starting.accumulator))

    def _current_table(self) -> PageTable:
        # Every change to the pages, or to where their arrays lie, shows in this list.
        described = [self.layout, self.most_runs, *[state.bins for state in self.states]]
        if described != self._described:
            self._prepare_pages()
            self._table, self._described = PageTable(self.states), described
        return self._table

    def _run(
        self,
        on_page: Callable[[OpenPage, Scratch], Result],
        reads: Collection[str],
        writes: Collection[str],
        accumulator: Accumulator | None = None,
        on_queue: Callable[[PageQueue, Scratch], None] | None = None,
    ) -> Result | None:
        """Merge what `on_page` makes of the pages. If there is an `on_queue`, it gets those in memory instead."""
        table = self._current_table()
        queue, count = queue_of(table.records), len(table.records)
        # The shared queue comes last, once for each thread, so that all the threads end together.
        items = [*table.spilled, *[None] * min(self.resources.threads, count)] if on_queue else self.states

        def work(state: PageState | None, scratch: Scratch) -> Result | None:
            if state is not None:
                with open_page(state, reads, writes, scratch) as page:
                    return on_page(page, scratch)
            if on_queue and queue.taken[0] < count:  # A thread that comes too late needs no histograms.
                on_queue(queue, scratch)
            return None

        def prefetch(state: PageState | None) -> None:
            if state is not None:
                state.prefetch(reads)

        finish = accumulator.finish if accumulator else None
        return self.resources.map_reduce(work, items, finish, ahead=prefetch if table.spilled else None)

    def _accumulator(self, wanted: HistogramRequest | None, nodes: int) -> Accumulator | None:
        if wanted is None or not self.states:
            return None
        return self._accumulator_type(wanted, nodes, self.layout, self.spec, self._buffers)

    def _starting(self, start: RoundStart) -> RoundStarting:
        accumulator = self._accumulator(start.roots, self.spec.objective.outputs)
        needs_noise = bool(self.layout.large_categories.any())
        return RoundStarting(self.spec, self._form, start.number, accumulator, needs_noise)
