"""A shard's side of a fit: the passes over its pages. It never picks a split."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import add_values, start_at_roots
from dboost.learning.histograms import Histograms
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.classification import class_totals
from dboost.learning.quantisation import Precision
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.model.predictor import average
from dboost.training.protocol.messages import (
    FitSpec,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
    Routing,
    StartingSums,
)
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.resources import Resources
from dboost.training.worker.backends.accumulators import (
    Accumulator,
    PackedAccumulator,
    Replies,
    SparseAccumulator,
    WideAccumulator,
    capacity,
)
from dboost.training.worker.backends.packings import Sparse, packing_of
from dboost.training.worker.gradients import Gradients
from dboost.training.worker.row_state import PageState, TrainingState, fill_slot

Result = TypeVar("Result")


class ShardFit:
    def __init__(self, spec: FitSpec, pages: Sequence[Page], resources: Resources) -> None:
        self.spec, self.resources, self.layout = spec, resources, spec.layout
        self.store, self._replies = resources.new_store(), Replies(resources)
        self._outputs = spec.objective.outputs
        depth = spec.params.max_depth
        self._node_id_type = (
            np.uint16 if depth and depth < 15 and self._outputs << depth + 2 <= 2**16 else np.uint32
        )
        self.states = [self.allocate(page) for page in pages]

    @property
    def training(self) -> list[TrainingState]:
        return [state for state in self.states if isinstance(state, TrainingState)]

    def absorb(self, other: "ShardFit") -> None:
        self.states += other.states
        self.store.absorb(other.store)

    def keep_only(self, pages: Sequence[Page]) -> bool:
        """Returns whether that can be done."""
        kept = set(pages)
        self.states = [state for state in self.states if state.page in kept]
        return True

    def unsampled(self) -> tuple["ShardFit", Sequence[RoundUpdate]]:
        """The fit on all the rows, and the rounds that its training rows lack."""
        return self, ()

    def close(self) -> None:
        self.store.close()

    def over_training(self, work: Callable[[TrainingState, Scratch], Result]) -> Result | None:
        return self.resources.map_reduce(work, self.training)

    def allocate(self, page: Page) -> PageState:
        spec, allocate, shape = self.spec, self.store.allocate, (self._outputs, page.rows)
        base_margin = allocate("origins", shape, np.float64) if spec.params.boosting == "forest" else None
        common = page, page.arrays["bins"], allocate("scores", shape, np.float64), base_margin
        if page.dataset != TRAIN:
            return PageState(*common)
        return TrainingState(
            *common,
            grad_hess=allocate("pairs", (*shape, 2), np.float32),
            node_ids=allocate("places", shape, self._node_id_type),
            own_weights=allocate("own weights", shape[1:], np.float64)
            if spec.holdout or spec.class_weights
            else None,
            held=allocate("held", shape[1:], bool) if spec.holdout else None,
        )

    def begin(self) -> None:
        """Start the scores at the offsets, and settle which rows are learnt from."""
        self.resources.map_reduce(self._begin, self.states)

    def _begin(self, state: PageState, scratch: Scratch) -> None:
        page, spec = state.page, self.spec
        offsets = page.load("offsets", scratch)
        for slot in filter(None, (state.scores, state.base_margin)):
            fill_slot(slot, 0.0 if offsets is None else offsets, scratch)
        if not isinstance(state, TrainingState):
            return
        weights = page.weights(scratch)
        if spec.class_weights:
            weights = weights * np.take(
                spec.class_weights, page.arrays["labels"].load(scratch).astype(np.intp)
            )
        if spec.holdout and state.held:
            learnt, held = spec.holdout.masks(page, scratch)
            fill_slot(state.held, held, scratch)
            weights = weights * learnt
        if state.own_weights:
            fill_slot(state.own_weights, weights, scratch)
        state.restart(weights, scratch)

    def start(self) -> StartingSums | None:
        objective = self.spec.objective

        def work(state: TrainingState, scratch: Scratch) -> StartingSums:
            rows = state.learning_rows(scratch)
            classes = class_totals(rows) if self.spec.params.class_weight == "balanced" else None
            held = int(np.count_nonzero(state.held.load(scratch))) if state.held else 0
            return StartingSums(
                objective.start_partial(rows), classes, ExactSum.of(objective.loss_weights(rows)), held
            )

        return self.over_training(work)

    def add(self, updates: Sequence[RoundUpdate], to_base_margin: bool) -> None:
        """Add finished rounds, or the base score, to the scores."""

        def work(state: PageState, scratch: Scratch) -> None:
            bins, scores = state.bins.load(scratch), state.scores.load(scratch)
            for update in updates:
                self.add_from_roots(update, bins, scores, scratch)
            state.scores.save(scores)
            if to_base_margin and state.base_margin:
                fill_slot(state.base_margin, scores, scratch)

        self.resources.map_reduce(work, self.states)

    def add_from_roots(self, update: RoundUpdate, bins: Array, scores: Array, scratch: Scratch) -> None:
        # The trees may be another fit's, and deeper than this one's. A place takes one bit more than a node id.
        node_id_type = self._node_id_type if 2 * len(update.values) <= 2**16 else np.uint32
        node_ids = scratch.array("walking places", scores.shape, node_id_type)
        start_at_roots(node_ids, scratch.ones(scores.shape[1]))
        self._route(bins, node_ids, update.routing, update.depth)
        add_values(scores, node_ids, update.values)

    def descend(self, routing: Routing, order: HistogramRequest | None) -> Histograms | None:
        """Move the rows one level down, and fill the histograms of the ordered nodes."""
        accumulator = self._accumulator(order, len(routing.lefts))

        def work(state: TrainingState, scratch: Scratch) -> None:
            bins, node_ids = state.bins.load(scratch), state.node_ids.load(scratch)
            self._route(bins, node_ids, routing, 1)
            state.node_ids.save(node_ids)
            if accumulator:
                accumulator.add(bins, state.grad_hess.load(scratch), node_ids, scratch)

        self.resources.map_reduce(
            work,
            self.training,
            accumulator.finish if accumulator else None,
            ahead=TrainingState.expect_routing,
        )
        return accumulator.histograms if accumulator else None

    def advance(self, update: RoundUpdate | None, finished: int, opening: RoundStart | None) -> RoundReply:
        """In one pass: add round `finished` to the scores, score it, and open the next."""
        accumulator = self._accumulator(opening.roots if opening else None, self._outputs)
        gradients = Gradients(self.spec, self.layout, opening, accumulator) if opening else None

        def work(state: PageState, scratch: Scratch) -> RoundReply:
            bins, scores = state.bins.load(scratch), state.scores.load(scratch)
            if update:
                self._add_last_step(update, state, bins, scores, scratch)
            base_margin = state.base_margin.load(scratch) if state.base_margin else None
            rows = state.rows(
                scores if base_margin is None else average(base_margin, scores, finished), scratch
            )
            if not isinstance(state, TrainingState):
                return RoundReply(metrics=self._measure(state.page.dataset, rows))
            objective = self.spec.objective
            metrics = self._measure_held(state, rows, scratch) if update else None
            rows = replace(rows, weights=state.weights(scratch))
            derivatives = objective.derivatives(rows, scratch)
            loss = ExactSum.of(derivatives.losses, objective.loss_weights(rows))
            if gradients and base_margin is not None:
                derivatives = objective.derivatives(replace(rows, scores=base_margin), scratch)
            return RoundReply(
                loss,
                metrics,
                gradients.store(state, derivatives, rows.weights, bins, scratch) if gradients else None,
            )

        states = self.states if update else self.training
        reply = (
            self.resources.map_reduce(
                work, states, accumulator.finish if accumulator else None, ahead=PageState.expect_scoring
            )
            or RoundReply()
        )
        opened = self._with_histograms(reply.opened, accumulator)
        return reply._replace(opened=opened, slow_disks=int(self.resources.waits_for_disk()))

    def measure(self) -> dict[str, tuple[object, ...]] | None:
        """The metrics' partial results at the present scores of a boosted fit."""

        def work(state: PageState, scratch: Scratch) -> dict[str, tuple[object, ...]] | None:
            rows = state.rows(state.scores.load(scratch), scratch)
            if isinstance(state, TrainingState):
                return self._measure_held(state, rows, scratch)
            return self._measure(state.page.dataset, rows)

        return self.resources.map_reduce(work, self.states)

    def resample(self, opening: RoundStart, certain: float) -> GradientSummary | None:
        """Draw the round's rows by the size of their gradients."""
        accumulator = self._accumulator(opening.roots, self._outputs)
        gradients = Gradients(self.spec, self.layout, opening, accumulator)
        opened = self.resources.map_reduce(
            lambda state, scratch: gradients.resample(state, certain, scratch),
            self.training,
            accumulator.finish if accumulator else None,
        )
        return self._with_histograms(opened, accumulator)

    def _add_last_step(
        self, update: RoundUpdate, state: PageState, bins: Array, scores: Array, scratch: Scratch
    ) -> None:
        """Training rows are at most one level above their leaves."""
        if isinstance(state, TrainingState):
            node_ids = state.node_ids.load(scratch)
            self._route(bins, node_ids, update.routing, 1)
            add_values(scores, node_ids, update.values)
        else:
            self.add_from_roots(update, bins, scores, scratch)
        state.scores.save(scores)

    def _route(self, bins: Array, node_ids: Array, routing: Routing, steps: int) -> None:
        packing_of(bins.shape, self.layout).route(bins, node_ids, routing, steps)

    def capacity(self) -> int:
        """How many histograms fit the budget at once."""
        return capacity(self._accumulator_kind(), self.layout, self.resources, self.spec.precision)

    def _accumulator_kind(self) -> type[Accumulator]:
        if any(isinstance(packing_of(x.bins.shape, self.layout), Sparse) for x in self.training[:1]):
            return SparseAccumulator
        return WideAccumulator if self.spec.precision is Precision.WIDE else PackedAccumulator

    def _accumulator(self, order: HistogramRequest | None, nodes: int) -> Accumulator | None:
        if order is None or not self.training:
            return None
        return self._accumulator_kind()(order, self.layout, self._outputs, nodes, self._replies)

    @staticmethod
    def _with_histograms(
        opened: GradientSummary | None, accumulator: Accumulator | None
    ) -> GradientSummary | None:
        return opened._replace(histograms=accumulator.histograms) if opened and accumulator else opened

    def _measure_held(
        self, state: TrainingState, rows: Rows, scratch: Scratch
    ) -> dict[str, tuple[object, ...]] | None:
        if not (self.spec.holdout and state.held):
            return None
        return self._measure(self.spec.holdout.name, rows.take(np.flatnonzero(state.held.load(scratch))))

    def _measure(self, dataset: str, rows: Rows) -> dict[str, tuple[object, ...]] | None:
        return (
            {dataset: tuple(metric.partial(rows) for metric in self.spec.metrics[dataset])}
            if len(rows)
            else None
        )
