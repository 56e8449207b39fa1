"""The passes of a fit on the CPU, for any form of bins.

Each thread makes one kernel call for the pages that are in memory. A page on disk is loaded first, and then goes
through the same kernels by itself. So does every page in a pass that needs Python, as a user's own objective does.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dboost.kernels import passes
from dboost.kernels.jit import Array
from dboost.kernels.pages import PageQueue
from dboost.kernels.routing import Routing
from dboost.kernels.vector_leaves import OUTPUTS_AT_ONCE, sum_leaves
from dboost.learning.merging import merge
from dboost.learning.quantisation import Scales
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    AnyHistograms,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import Resources, Result
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.adding import LISTS, ListAdder, RoundAdder
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.backends.finishing import (
    RoundFinishing,
    RoundStarting,
    compiled_loss,
)
from dboost.training.worker.backends.queues import OpenPage, PageTable, SharedPages, open_page
from dboost.training.worker.backends.shares import choose_shares
from dboost.training.worker.row_state import PageState, room_of, threads_for
from dboost.training.worker.shared_sums import SharedSums

_BINS = "bins", "columns"
_FILLED = "grad_hess", *LISTS  # A fill reads these.
STARTED = "output_gradients", *_FILLED  # Starting a round writes these.


class HostBackend(PageBackend):
    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        self._last_accumulator: Accumulator | None = None
        self._column_store, self._column_layout = resources.new_store(), self.layout
        self.store.absorb(self._column_store)
        self._table, self._described = PageTable([]), list[object]()

    @property
    @abstractmethod
    def _accumulator_type(self) -> type[Accumulator]: ...

    @property
    @abstractmethod
    def _form(self) -> Any:
        """The form of the bins, as `dboost.kernels.passes` takes it."""

    def _as_stored(self, routing: Routing) -> Routing:
        """Return the same splits, as `_form` takes them."""
        return routing

    def _adder(self, updates: Sequence[RoundUpdate]) -> RoundAdder:
        return ListAdder(self._form, updates)

    @abstractmethod
    def _columns_shape(self, state: PageState) -> tuple[int, ...] | None:
        """Return the shape of a page's copy by column, which makes routing faster, or None if it needs none."""

    @abstractmethod
    def _write_columns(self, bins: Array, columns: Array) -> None: ...

    @cached_property
    def _loss(self) -> passes.Loss | None:
        return compiled_loss(self.spec.objective) if self.spec.boosting.is_sequential else None

    def set_spec(self, spec: FitSpec) -> None:
        super().set_spec(spec)
        vars(self).pop("_loss", None)

    def absorb(self, other: Self) -> None:
        self._drop_stale_columns()
        other._drop_stale_columns()
        super().absorb(other)
        self._column_store.absorb(other._column_store)

    def histogram_capacity(self) -> int:
        return self._accumulator.capacity()

    def add_rounds(
        self,
        updates: Sequence[RoundUpdate],
        visit: Callable[[PageState, Array, Array, Scratch], Result] | None = None,
        last: Callable[[Scratch], None] | None = None,
    ) -> Result | None:
        if not (updates or visit):
            return None
        self._drop_stale_columns()
        adder = self._adder(list(map(self._stored_update, updates)))

        def on_page(page: OpenPage, scratch: Scratch) -> Result | None:
            adder.add(page, scratch)
            return visit(page.state, page.arrays["bins"], page.arrays["scores"], scratch) if visit else None

        return self._run(on_page, self.states, [*_BINS, "scores"], ["scores"] if updates else [], last)

    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> AnyHistograms | None:
        self.make_room(len(routing.lefts))  # This may put a part of a page on disk.
        table, routing, threads = self._current_table(), self._as_stored(routing), self.resources.threads
        if wanted is None or not self.states:
            self._move(table, routing)
            return None
        form, accumulator, slots = self._form, self._accumulator, len(wanted.nodes)
        shares = choose_shares(accumulator.strip_bounds, slots, table.rows, len(self.states), threads)
        if shares and not table.spilled:
            self._move(table, routing)
            fill, _, words = accumulator.begin(wanted, len(routing.lefts), layers=1)
            work = partial(passes.fill_shares, form, table.records, *shares[:2], np.zeros(1, np.int64), fill)
            size = words * shares.largest
            self.resources.on_threads(lambda scratch: work(room_of(scratch, size)), shares.number)
            return accumulator.result(fill)
        filling = accumulator.begin(wanted, len(routing.lefts), self._layers)
        fill, whole, size = filling.fill, filling.whole, filling.room_words

        def on_queue(queue: PageQueue, scratch: Scratch) -> None:
            passes.fill_pages(form, queue, routing, fill, whole, room_of(scratch, size))

        self._run_kernel(table, on_queue, [*_BINS, *_FILLED], LISTS)
        return accumulator.result(fill)

    def sum_leaves(self, routing: Routing, leaf_of_node: Array, scales: Scales) -> Array | None:
        self.build_histograms(routing, None)
        outputs, leaves = self.spec.objective.outputs, int(leaf_of_node.max()) + 1
        shape = -(-outputs // OUTPUTS_AT_ONCE), leaves, OUTPUTS_AT_ONCE, 2
        shared = SharedSums(shape, self.resources.budget)

        def on_queue(queue: PageQueue, scratch: Scratch) -> None:
            with shared.borrowed() as sums:
                sum_leaves(queue, leaf_of_node, (scales.gradient, scales.hessian), sums)

        self._run_kernel(self._current_table(), on_queue, ["output_gradients", *LISTS], [])
        total = shared.total()
        return None if total is None else total.swapaxes(0, 1).reshape(leaves, -1, 2)[:, :outputs].copy()

    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        self.make_room(len(update.values) if update else 0)
        table, update = self._current_table(), update and self._stored_update(update)
        starting = self._starting(start) if start and self.dataset == TRAIN and self.states else None
        # A round without splits may not have been started, so the lists may be those of an earlier round.
        goes_on = update is not None and update.depth > 0 and self.dataset == TRAIN
        adder: RoundAdder | None = None
        if update and goes_on:
            adder = ListAdder(self._form, [update], from_roots=False)
        elif update:
            adder = self._adder([update])
        finishing = RoundFinishing(self.spec, self.dataset, update is not None, finished, starting, adder)
        reads = [*_BINS, "scores", "row_numbers", *(LISTS if goes_on else [])]
        writes = [*(["scores"] if update else []), *(STARTED if starting else [])]
        threads = len(table.resident)
        if update and goes_on and starting and starting.filling and self._loss:
            on_queue = finishing.queue_finisher(
                self._form, update, self._loss, table.queue(), table.most_rows
            )
            reply = self._run(finishing.finish_page, table.spilled, reads, writes, on_queue, threads)
            reply = merge(reply, finishing.queue_reply())
            if self.spec.holdout:
                measure, few = finishing.measure_finished, threads_for(table.rows)
                reply = merge(reply, self.resources.map_reduce(measure, table.resident, threads=few))
        elif adder and self.dataset != TRAIN and self._loss and table.resident:
            on_threads = partial(adder.add, SharedPages(table))
            reply = self._run(finishing.finish_page, table.spilled, reads, writes, on_threads, threads)
            reply = merge(reply, finishing.measure_resident(table, self._loss, self.resources))
        else:
            last = starting.hand_over if starting else None
            reply = self._run(finishing.finish_page, self.states, reads, writes, last)
        reply = reply or RoundReply()
        return reply._replace(gradients=starting.summary()) if starting else reply

    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        if not self.states:
            return None
        starting, reads = self._starting(start), ["bins", "grad_hess", "output_gradients", "row_numbers"]
        on_page = partial(starting.keep_drawn_rows, certain_size)
        self._run(on_page, self.states, reads, STARTED, starting.hand_over)
        return starting.summary()

    @property
    def _accumulator(self) -> Accumulator:
        if self._last_accumulator is None or self._last_accumulator.layout is not self.layout:
            self._last_accumulator = self._accumulator_type(self.layout, self.spec.quantiser, self.resources)
        return self._last_accumulator

    @property
    def _layers(self) -> int:
        """A thread fills the layer of its number, so no pass may use more threads than this."""
        return min(self.resources.threads, len(self.states))

    def _stored_update(self, update: RoundUpdate) -> RoundUpdate:
        return RoundUpdate(self._as_stored(update.routing), update.depth, update.values, update.leaves)

    def _move(self, table: PageTable, routing: Routing) -> None:
        form = self._form

        def on_queue(queue: PageQueue, scratch: Scratch) -> None:
            passes.move_pages(form, queue, routing, room_of(scratch).spare)

        self._run_kernel(table, on_queue, [*_BINS, *LISTS], LISTS, threads_for(table.rows))

    def _current_table(self) -> PageTable:
        # Every change to the pages, or to where their arrays lie, shows in this list.
        described = [self.layout, self.most_runs, *[state.bins for state in self.states]]
        if described != self._described:
            self._copy_by_column()
            self._table, self._described = PageTable(self.states), described
        return self._table

    def _drop_stale_columns(self) -> None:
        if self._column_layout is not self.layout:
            self._column_store.close()
            self._column_layout = self.layout
            for state in self.states:
                state.columns = None

    def _copy_by_column(self) -> None:
        """Copy the pages that are in memory, if that takes at most half of the memory that is free."""
        self._drop_stale_columns()
        lacking = [
            (state, bins, shape)
            for state in self.states
            if not state.columns
            and (bins := state.bins.resident) is not None
            and (shape := self._columns_shape(state))
        ]

        def copy(item: tuple[PageState, Array, tuple[int, ...]], scratch: Scratch) -> None:
            state, bins, shape = item
            columns = self._column_store.allocate("columns", shape, bins.dtype)
            if columns.resident is not None:
                self._write_columns(bins, columns.resident)
                state.columns = columns

        size = sum(math.prod(shape) * bins.itemsize for _, bins, shape in lacking)
        if 0 < 2 * size <= self.resources.free_page_bytes():
            self.resources.map_reduce(copy, lacking)

    def _run_kernel(
        self,
        table: PageTable,
        on_queue: Callable[[PageQueue, Scratch], None],
        reads: Collection[str],
        writes: Collection[str],
        most_threads: int | None = None,
    ) -> None:
        """Give `on_queue` each page on disk by itself, and then on every thread the queue of those in memory."""
        threads = len(table.records) if most_threads is None else min(most_threads, len(table.records))
        last = partial(on_queue, table.queue())
        self._run(
            lambda page, scratch: on_queue(page.queue(), scratch), table.spilled, reads, writes, last, threads
        )

    def _run(
        self,
        on_page: Callable[[OpenPage, Scratch], Result],
        states: Sequence[PageState],
        reads: Collection[str],
        writes: Collection[str],
        last: Callable[[Scratch], None] | None = None,
        threads: int = 0,
    ) -> Result | None:
        """Merge what `on_page` makes of these pages. Each thread then calls `last`, as do up to `threads` more."""
        if last and not states:
            self.resources.on_threads(last, threads)
            return None

        def work(state: PageState, scratch: Scratch) -> Result:
            with open_page(state, reads, writes, scratch) as page:
                return on_page(page, scratch)

        is_spilled = any(state.scores.resident is None or state.bins.resident is None for state in states)
        ahead = (lambda state: state.prefetch(reads)) if is_spilled else None
        return self.resources.map_reduce(work, states, last, len(states) + threads, ahead)

    def _starting(self, start: RoundStart) -> RoundStarting:
        needs_noise = self.spec.quantiser.needs_noise or self.layout.has_large_categories
        needs_noise |= bool(self.spec.params.threshold_tolerance)
        return RoundStarting(self.spec, self._form, start, self._accumulator, self._layers, needs_noise)
