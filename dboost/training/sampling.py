"""Samples of the rows that take a pass of their own. `dboost.learning.sampling` says which rows are drawn.

An even sample for one round needs no such pass, because it is drawn while the gradients are stored. A sample by
gradient needs the sizes of all gradients first. With `resample_every`, a sample is copied to pages of its own,
and the pages of all the rows are set aside until the next one is due.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.rows import Rows
from dboost.learning.sampling import RowSampler
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import GradientSummary, RoundStart, RoundUpdate
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Journal, Request, Shards, replayed_with_fit
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.fit import SetAside
from dboost.training.worker.row_state import PageState, TrainingState
from dboost.training.worker.shard import Shard

_Block = dict[str, Array]
"""Some rows' arrays, by their names in a page. Rows are on the last axis, except in the bins."""


def _without_histograms(journal: Journal, request: "SampleInPlace") -> None:
    journal.round.append(replace(request, start=replace(request.start, roots=None)))


@dataclass(frozen=True)
class SampleInPlace(Request[GradientSummary], replay=_without_histograms, premerge=True):
    """Draws rows by the size of their stored gradients, and leaves the others out of the round."""

    start: RoundStart
    certain_size: float

    def answer(self, shard: Shard) -> GradientSummary | None:
        return shard.fit.backends[TRAIN].sample_in_place(self.start, self.certain_size)


def _forgets_sample(journal: Journal, request: "DropSample") -> None:
    journal.fit, journal.round = [step for step in journal.fit if not isinstance(step, CopySample)], []


@dataclass(frozen=True)
class DropSample(Request[Array], replay=_forgets_sample):
    """Brings all the training rows back and updates their scores. It may reply with counts of gradient sizes."""

    def answer(self, shard: Shard) -> Array | None:
        fit, pending = shard.fit, list[RoundUpdate]()
        if fit.set_aside:
            for name in _copied_datasets(fit.spec):
                fit.backends.pop(name).store.close()
            fit.backends[TRAIN], pending = fit.set_aside.backend, fit.set_aside.pending
            fit.set_aside = None
        return fit.backends[TRAIN].add_rounds(pending, counts_sizes=fit.spec.sampler.needs_gradients)


@dataclass(frozen=True)
class CopySample(Request[None], replay=replayed_with_fit):
    """Copies a sample, weighted by 1 / chance, to new training pages, and any held-out rows to a validation set."""

    number: int
    certain_size: float | None

    def answer(self, shard: Shard) -> None:
        fit, spec, sampler = shard.fit, shard.fit.spec, shard.fit.spec.sampler
        full = fit.backends[TRAIN]
        fit.set_aside, page_rows = SetAside(full), max((state.page.rows for state in full.states), default=0)
        fit.backends |= {name: type(full)(spec, name, fit.resources) for name in _copied_datasets(spec)}
        fit.set_layout(fit.layout)
        sample, *held_out = copies = [_PageWriter(fit.backends[x], page_rows) for x in _copied_datasets(spec)]

        def work(state: TrainingState, scratch: Scratch) -> None:
            rows, bins = state.training_rows(scratch), state.bins.load(scratch)
            draws = state.page.draws(sampler.stream(self.number), scratch)
            if self.certain_size is None:
                factors = sampler.times_drawn(draws) / sampler.share
            else:
                factors = sampler.factors_by_gradient(draws, spec.grad_hess(rows, scratch), self.certain_size)
            sample.add(state.page, bins, rows, factors * rows.weights, scratch)
            if state.is_held_out:
                weights = state.page.weights(scratch) * state.is_held_out.load(scratch)
                held_out[0].add(state.page, bins, rows, weights, scratch)

        def finish(scratch: Scratch) -> None:
            for copy in copies:
                copy.flush(scratch)

        states = cast(list[TrainingState], full.states)
        fit.resources.map_reduce(work, states, finish, ahead=PageState.prefetch)


def _copied_datasets(spec: FitSpec) -> list[str]:
    return [TRAIN, *([spec.holdout.name] if spec.holdout else [])]


class _PageWriter:
    """Gathers sampled rows on each thread until they fill a page, and then adds that page to the backend."""

    def __init__(self, backend: PageBackend, page_rows: int) -> None:
        self._backend, self._page_rows = backend, page_rows
        self._blocks = defaultdict[Scratch, list[_Block]](list)

    def add(self, page: Page, bins: Array, rows: Rows, weights: Array, scratch: Scratch) -> None:
        if not len(drawn := np.flatnonzero(weights)):
            return
        block = {
            "bins": self._backend.take_rows(bins, drawn),
            "scores": rows.scores.take(drawn, axis=1),
            "labels": rows.targets.take(drawn, axis=1),
            "weight": weights[drawn],
            "rows": page.span.start + drawn,
        }
        if sum(len(x["rows"]) for x in self._blocks[scratch]) + len(drawn) > self._page_rows:
            self.flush(scratch)
        self._blocks[scratch].append(block)

    def flush(self, scratch: Scratch) -> None:
        if not (blocks := self._blocks.pop(scratch, None)):
            return
        arrays = {
            name: np.concatenate([x[name] for x in blocks], axis=-1) for name in blocks[0] if name != "bins"
        }
        arrays["bins"], scores = self._backend.join_rows([x["bins"] for x in blocks]), arrays.pop("scores")
        stored = {}
        for name, array in arrays.items():
            stored[name] = self._backend.store.allocate(f"sampled {name}", array.shape, array.dtype)
            stored[name].save(array)
        self._backend.add_page(Page(range(0), scores.shape[1], stored), is_sample=True).scores.save(scores)


def draw_sample(shards: Shards, sampler: RowSampler, number: int) -> None:
    """Replace the sample that trees grow on, from round `number` on."""
    sizes = shards.ask(DropSample())
    shards.ask(CopySample(number, sampler.certain_size(sizes) if sampler.needs_gradients else None))
