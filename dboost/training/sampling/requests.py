"""The shards' side of a copied sample.

While trees grow on a sample, the pages of all the rows are *set aside*. Their scores lag behind until the next
sample is drawn. Trees fit a sample better than they fit other rows, so its loss is no measure of the training loss.
Each sample therefore comes with *check rows*, which are drawn independently of it, and only scored.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dboost.kernels.drawing import draw_again
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.rows import Rows
from dboost.learning.sampling import RowSampler, counted_sizes, sizes_of
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import CHECK, FitSpec
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Journal, Request, replayed_with_fit
from dboost.training.sampling.copies import PageCopier
from dboost.training.worker.fit import SetAside, ShardFit
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class SetRowsAside(Request[None], replay=replayed_with_fit):
    """Sets the training pages aside, and copies any held-out rows to a validation set."""

    def answer(self, shard: Shard) -> None:
        fit, holdout = shard.fit, shard.fit.spec.holdout
        fit.set_aside = SetAside(full := fit.backends.pop(TRAIN))
        _new_copy(fit, TRAIN)
        if holdout is None:
            return
        copier = _new_copy(fit, holdout.name)

        def copy(state: PageState, bins: Array, scores: Array, scratch: Scratch) -> None:
            assert isinstance(state, TrainingState) and state.is_held_out
            chosen = np.flatnonzero(state.is_held_out.load(scratch))
            rows = state.page.with_scores(scores, scratch).take(chosen)
            copier.add(state.page, bins, chosen, rows, scratch)

        full.add_rounds([], copy, copier.flush)


def _forgets_samples(journal: Journal, request: "TakeAllRows") -> None:
    journal.fit = [step for step in journal.fit if not isinstance(step, SetRowsAside | DrawSample)]
    journal.round = []


@dataclass(frozen=True)
class TakeAllRows(Request[None], replay=_forgets_samples):
    """Drops the copies, and brings back the pages that were set aside."""

    def answer(self, shard: Shard) -> None:
        fit, holdout = shard.fit, shard.fit.spec.holdout
        assert fit.set_aside
        for name in (TRAIN, CHECK, *([holdout.name] if holdout else [])):
            fit.drop_backend(name)
        fit.backends[TRAIN], pending, fit.set_aside = fit.set_aside.backend, fit.set_aside.pending, None
        fit.backends[TRAIN].add_rounds(pending)


class Drawn(NamedTuple):
    """What a draw has found. Losses are weighted sums, so all three estimate the same total."""

    sizes: Array | None
    """For sampling by gradient, how many of all the rows have each size of gradient."""
    loss: ExactSum
    sample_loss: ExactSum = ExactSum()
    check_loss: ExactSum = ExactSum()
    sample_rows: int = 0


def _replaces_last_draw(journal: Journal, request: "DrawSample") -> None:
    journal.fit = [*(step for step in journal.fit if not isinstance(step, DrawSample)), request]
    journal.round = []


@dataclass(frozen=True)
class DrawSample(Request[Drawn], replay=_replaces_last_draw, premerge=True):
    """In one pass, brings the scores of all rows up to date and copies a new sample, weighted by 1 / chance."""

    sampler: RowSampler
    number: int
    certain_size: float | None
    """If this is None and the sampler goes by gradient, the pass only counts the gradients' sizes."""
    check_share: float

    def answer(self, shard: Shard) -> Drawn | None:
        fit = shard.fit
        assert fit.set_aside
        drawing = _Drawing(self, fit.spec, _new_copy(fit, TRAIN), _new_copy(fit, CHECK))
        drawn = fit.set_aside.backend.add_rounds(fit.set_aside.pending, drawing.on_page, drawing.flush)
        fit.set_aside.pending.clear()
        return drawn


@dataclass(frozen=True)
class _Drawing:
    request: DrawSample
    spec: FitSpec
    sample: PageCopier
    check: PageCopier

    def on_page(self, state: PageState, bins: Array, scores: Array, scratch: Scratch) -> Drawn:
        assert isinstance(state, TrainingState)
        objective, sampler = self.spec.objective, self.request.sampler
        certain_size = self.request.certain_size
        rows = replace(state.page.with_scores(scores, scratch), weights=state.weights(scratch))
        losses, gradients, _ = objective.derivatives(rows, scratch)
        sizes, weights = sizes_of(gradients, rows, self.spec.gradient_unit, scratch)
        counts = counted_sizes(sizes, weights) if sampler.needs_gradients else None
        drawn = Drawn(counts, ExactSum.of(losses, objective.loss_weights(rows)))
        if sampler.needs_gradients and certain_size is None:
            return drawn
        draws = state.page.draws(sampler.stream(self.request.number), scratch, objective.needs_queries)

        def copy(copier: PageCopier, chosen: Array, factors: Array) -> ExactSum:
            own: Rows = rows.take(chosen)
            own = replace(own, weights=factors * own.weights)
            copier.add(state.page, bins, chosen, own, scratch)
            return ExactSum.of(losses[chosen], objective.loss_weights(own)) if len(chosen) else ExactSum()

        chosen, factors = sampler.choose(draws, sizes, weights, certain_size, scratch)
        drawn = drawn._replace(sample_rows=len(chosen), sample_loss=copy(self.sample, chosen, factors))
        draw_again(draws)
        checker, size = sampler.resized(self.request.check_share, certain_size)
        chosen, factors = checker.choose(draws, sizes, weights, size, scratch)
        return drawn._replace(check_loss=copy(self.check, chosen, factors))

    def flush(self, scratch: Scratch) -> None:
        self.sample.flush(scratch)
        self.check.flush(scratch)


def _new_copy(fit: ShardFit, dataset: str) -> PageCopier:
    """Give a dataset an empty backend, in place of any that it has, and return what fills it."""
    assert fit.set_aside
    full = fit.set_aside.backend
    fit.drop_backend(dataset)
    fit.backends[dataset] = type(full)(fit.spec, dataset, fit.resources)
    fit.backends[dataset].layout = fit.layout
    # A sample has few pages, and smaller ones divide more evenly among threads.
    return PageCopier(fit.backends[dataset], max((state.page.rows for state in full.states), default=0) // 2)
