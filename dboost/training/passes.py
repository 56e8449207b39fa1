"""A shard's side of a fit: the passes over its pages. It never picks a split."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dboost.kernels.histograms import store_gradients
from dboost.kernels.jit import Array
from dboost.kernels.routing import add_values, place_at_roots, route
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.rows import Rows
from dboost.learning.sampling import sampled_weights
from dboost.learning.scratch import Scratch
from dboost.training.accumulator import Accumulator, capacity
from dboost.training.resources import Resources, Slot
from dboost.training.shard import TRAIN, Page
from dboost.training.specs import Advanced, Begun, FitSpec, HistogramOrder, Routing, Update


@dataclass(frozen=True, eq=False)
class ScoredPage:
    page: Page
    scores: Slot

    def rows(self, scratch: Scratch) -> Rows:
        page = self.page
        weights = page.weights.load(scratch) if page.weights else scratch.ones(page.rows)
        return Rows(page.labels.load(scratch), self.scores.load(scratch), weights)


@dataclass(frozen=True, eq=False)
class TrainingPage(ScoredPage):
    pairs: Slot
    places: Slot
    held: Slot | None

    def training_rows(self, rows: Rows, scratch: Scratch) -> tuple[Rows, Array | None]:
        """The rows with no weight on those held out, and which those are."""
        if self.held is None:
            return rows, None
        held = self.held.load(scratch)
        weights = np.multiply(rows.weights, ~held, out=scratch.array("training weights", held.shape))
        return Rows(rows.labels, rows.scores, weights), held


class ShardFit:
    def __init__(self, spec: FitSpec, pages: list[Page], resources: Resources) -> None:
        self._spec, self._resources = spec, resources
        self._store = resources.new_store()
        self._outputs = spec.objective.outputs
        depth = spec.learning.max_depth
        self._place_type = (
            np.uint16 if depth and depth < 15 and self._outputs << depth + 2 <= 2**16 else np.uint32
        )
        self._pages = [self._allocate(page) for page in pages]
        self._training = [page for page in self._pages if isinstance(page, TrainingPage)]

    def close(self) -> None:
        self._store.close()

    def _allocate(self, page: Page) -> ScoredPage:
        allocate, shape = self._store.allocate, (self._outputs, page.rows)
        scores = allocate("scores", shape, np.float64)
        if page.dataset != TRAIN:
            return ScoredPage(page, scores)
        pairs, places = (
            allocate("pairs", (*shape, 2), np.float32),
            allocate("places", shape, self._place_type),
        )
        held = allocate("held", (page.rows,), bool) if self._spec.holdout else None
        return TrainingPage(page, scores, pairs, places, held)

    def begin(self) -> Begun | None:
        return self._resources.fold(self._begin, self._pages)

    def _begin(self, state: ScoredPage, scratch: Scratch) -> Begun:
        page, spec = state.page, self._spec
        room = Largest(-capacity(spec.layout, self._resources))
        scores = state.scores.blank(scratch)
        scores[:] = 0.0
        state.scores.save(scores)
        if not isinstance(state, TrainingPage):
            return Begun(None, ExactSum(), 0, room)
        if state.held and spec.holdout:
            mask = state.held.blank(scratch)
            mask[:] = spec.holdout.mask(page.first_row, page.rows)
            state.held.save(mask)
        rows, held = state.training_rows(state.rows(scratch), scratch)
        self._restart(state, rows.weights, scratch)
        held_rows = 0 if held is None else int(np.count_nonzero(held))
        return Begun(spec.objective.start_partial(rows), ExactSum.of(rows.weights), held_rows, room)

    def _restart(self, state: TrainingPage, weights: Array, scratch: Scratch) -> Array:
        places = state.places.blank(scratch)
        place_at_roots(places, weights)
        state.places.save(places)
        return places

    def fill(self, routing: Routing, order: HistogramOrder) -> Array | None:
        """Move the rows one level down, and fill the histograms of the ordered nodes."""
        accumulator = Accumulator(order, self._spec.layout, self._outputs, len(routing.lefts))

        def work(state: TrainingPage, scratch: Scratch) -> None:
            bins, places = state.page.bins.load(scratch), state.places.load(scratch)
            route(bins, places, *routing, 1)
            state.places.save(places)
            accumulator.add(bins, state.pairs.load(scratch), places, scratch)

        self._resources.fold(work, self._training, accumulator.finish)
        return accumulator.histograms if self._training else None

    def advance(self, update: Update, next_round: int | None, order: HistogramOrder | None) -> Advanced:
        """In one pass: add a round to the scores, score it, and begin the next with its roots' histograms."""
        accumulator = Accumulator(order, self._spec.layout, self._outputs, self._outputs) if order else None
        work = partial(self._advance, update, next_round, accumulator)
        reply = (
            self._resources.fold(work, self._pages, accumulator.finish if accumulator else None) or Advanced()
        )
        return reply._replace(histograms=accumulator.histograms if accumulator and self._training else None)

    def _advance(
        self,
        update: Update,
        number: int | None,
        accumulator: Accumulator | None,
        state: ScoredPage,
        scratch: Scratch,
    ) -> Advanced:
        spec, page = self._spec, state.page
        bins, rows = page.bins.load(scratch), state.rows(scratch)
        self._add_round(update, state, bins, rows, scratch)
        if not isinstance(state, TrainingPage):
            return Advanced(metrics=self._measure(page.dataset, rows))
        training, held = state.training_rows(rows, scratch)
        metrics = None
        if spec.holdout and held is not None:
            metrics = self._measure(spec.holdout.name, rows.take(np.flatnonzero(held)))
        derivatives = spec.objective.derivatives(training, scratch)
        loss = ExactSum.of(derivatives.losses, training.weights)
        if number is None:
            return Advanced(loss, metrics)
        weights = sampled_weights(spec.learning, number, page.first_row, training.weights, scratch)
        pairs = state.pairs.blank(scratch)
        gradient, hessian = store_gradients(*derivatives[1:], weights, spec.gradient_unit, pairs)
        state.pairs.save(pairs)
        places = self._restart(state, weights, scratch)
        if accumulator:
            accumulator.add(bins, pairs, places, scratch)
        return Advanced(loss, metrics, (Largest(gradient), Largest(hessian)))

    def _add_round(
        self, update: Update, state: ScoredPage, bins: Array, rows: Rows, scratch: Scratch
    ) -> None:
        """Training rows are at most one level above their leaves. Others start from the roots."""
        if isinstance(state, TrainingPage):
            places, steps = state.places.load(scratch), 1
        else:
            places, steps = scratch.array("places", rows.scores.shape, self._place_type), update.depth
            place_at_roots(places, rows.weights)
        route(bins, places, *update.routing, steps)
        add_values(rows.scores, places, update.values)
        state.scores.save(rows.scores)

    def _measure(self, dataset: str, rows: Rows) -> dict[str, tuple[object, ...]] | None:
        return (
            {dataset: tuple(metric.partial(rows) for metric in self._spec.metrics[dataset])}
            if len(rows)
            else None
        )
