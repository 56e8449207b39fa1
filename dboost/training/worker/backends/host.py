"""The passes of a fit on the CPU, for any form of bins. Threads take one page after another."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import add_values, start_at_roots
from dboost.learning.histograms import Histograms
from dboost.learning.merging import ExactSum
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
    Routing,
)
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import Resources, Result
from dboost.training.worker.backends.accumulator import Accumulator, ReplyBuffers
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.backends.gradients import GradientWriter
from dboost.training.worker.row_state import PageState, TrainingState


class HostBackend(PageBackend):
    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        self._buffers = ReplyBuffers(resources)

    @property
    @abstractmethod
    def _accumulator_type(self) -> type[Accumulator]: ...

    @abstractmethod
    def _route(self, bins: Array, node_ids: Array, routing: Routing, levels: int) -> None: ...

    def histogram_capacity(self) -> int:
        return self._accumulator_type.capacity(self.layout, self.spec.quantiser, self.resources)

    def add_rounds(self, updates: Sequence[RoundUpdate], counts_sizes: bool = False) -> Array | None:
        def work(state: PageState, scratch: Scratch) -> Array | None:
            scores = state.scores.load(scratch)
            if updates:
                bins = state.bins.load(scratch)
                for update in updates:
                    self._add_from_roots(update, bins, scores, scratch)
                state.scores.save(scores)
            if not (counts_sizes and isinstance(state, TrainingState)):
                return None
            rows = replace(state.page.with_scores(scores, scratch), weights=state.weights(scratch))
            return count_sizes(self.spec.grad_hess(rows, scratch), rows.weights)

        return self._run(work, None, PageState.prefetch_for_scoring) if updates or counts_sizes else None

    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> Histograms | None:
        accumulator = self._accumulator(wanted, len(routing.lefts))

        def work(state: TrainingState, scratch: Scratch) -> None:
            bins, node_ids = state.bins.load(scratch), state.node_ids.load(scratch)
            self._route(bins, node_ids, routing, 1)
            state.node_ids.save(node_ids)
            if accumulator:
                accumulator.add(bins, state.grad_hess.load(scratch), node_ids, scratch)

        self._run(work, accumulator, TrainingState.prefetch_for_routing)
        return accumulator.histograms if accumulator else None

    def finish_round(self, update: RoundUpdate | None, finished: int, start: RoundStart | None) -> RoundReply:
        writer = self._gradient_writer(start) if start and self.dataset == TRAIN else None
        objective, accumulator = self.spec.objective, writer.accumulator if writer else None

        def work(state: PageState, scratch: Scratch) -> RoundReply:
            bins, sums = state.bins.load(scratch), state.scores.load(scratch)
            if update:
                self._add_last_round(update, state, bins, sums, scratch)
            margin = state.base_margin.load(scratch) if state.base_margin else sums
            rows = state.page.with_scores(self.spec.boosting.scores(sums, margin, finished), scratch)
            if not isinstance(state, TrainingState):
                return RoundReply(metrics=self._measure(self.dataset, rows))
            metrics = None
            if update and self.spec.holdout and state.is_held_out:
                held_out = rows.take(np.flatnonzero(state.is_held_out.load(scratch)))
                metrics = self._measure(self.spec.holdout.name, held_out)
            rows = replace(rows, weights=state.weights(scratch))
            derivatives = objective.derivatives(rows, scratch)
            loss = ExactSum.of(derivatives.losses, objective.loss_weights(rows))
            if writer and state.base_margin:
                derivatives = objective.derivatives(replace(rows, scores=margin), scratch)
            gradients = writer.store(state, derivatives, rows.weights, bins, scratch) if writer else None
            return RoundReply(loss, metrics, gradients)

        reply = self._run(work, accumulator, PageState.prefetch_for_scoring) or RoundReply()
        return reply._replace(gradients=writer.with_histograms(reply.gradients)) if writer else reply

    def sample_in_place(self, start: RoundStart, certain_size: float) -> GradientSummary | None:
        writer = self._gradient_writer(start)

        def work(state: TrainingState, scratch: Scratch) -> GradientSummary:
            return writer.keep_drawn_rows(state, certain_size, scratch)

        return writer.with_histograms(self._run(work, writer.accumulator, TrainingState.prefetch_for_routing))

    def _run(
        self,
        work: Callable[[Any, Scratch], Result],
        accumulator: Accumulator | None,
        prefetch: Callable[[Any], None],
    ) -> Result | None:
        finish = accumulator.finish if accumulator else None
        return self.resources.map_reduce(work, self.states, finish, ahead=prefetch)

    def _accumulator(self, wanted: HistogramRequest | None, nodes: int) -> Accumulator | None:
        if wanted is None or not self.states:
            return None
        return self._accumulator_type(wanted, nodes, self.layout, self.spec, self._buffers)

    def _gradient_writer(self, start: RoundStart) -> GradientWriter:
        accumulator = self._accumulator(start.roots, self.spec.objective.outputs)
        return GradientWriter(self.spec, start.number, accumulator, bool(self.layout.large_categories.any()))

    def _add_from_roots(self, update: RoundUpdate, bins: Array, scores: Array, scratch: Scratch) -> None:
        # The trees may be another fit's, and deeper than this one's. A node id takes one more bit.
        dtype = self.node_id_type if 2 * len(update.values) <= 2**16 else np.uint32
        node_ids = scratch.array("replayed node ids", scores.shape, dtype)
        start_at_roots(node_ids, scratch.ones(scores.shape[1]))
        self._route(bins, node_ids, update.routing, update.depth)
        add_values(scores, node_ids, update.values)

    def _add_last_round(
        self, update: RoundUpdate, state: PageState, bins: Array, scores: Array, scratch: Scratch
    ) -> None:
        if update.depth and isinstance(state, TrainingState):
            # The training rows are at most one level above their leaves.
            self._route(bins, node_ids := state.node_ids.load(scratch), update.routing, 1)
            add_values(scores, node_ids, update.values)
        else:
            self._add_from_roots(update, bins, scores, scratch)
        state.scores.save(scores)

    def _measure(self, dataset: str, rows: Rows) -> dict[str, tuple[object, ...]] | None:
        return {dataset: tuple(x.partial(rows) for x in self.spec.metrics[dataset])} if len(rows) else None
