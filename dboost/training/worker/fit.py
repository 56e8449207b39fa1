"""A shard's side of a fit. It has one page backend for each dataset, and never picks a split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dboost.learning.objectives.base import Objective
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import RoundUpdate
from dboost.training.protocol.page import Page
from dboost.training.protocol.resources import PageStore, Resources, Result
from dboost.training.worker.backends import on_device
from dboost.training.worker.backends.base import PageBackend
from dboost.training.worker.row_state import TrainingState, overwrite, threads_for


@dataclass(frozen=True)
class PageSet:
    """One dataset's pages on one shard, the store that holds them, and the backend that knows their form."""

    pages: list[Page]
    store: PageStore
    backend_type: type[PageBackend]


@dataclass(frozen=True)
class SetAside:
    """Holds all the training rows while trees grow on a sample, with the rounds that their scores still lack."""

    backend: PageBackend
    pending: list[RoundUpdate] = field(default_factory=list)


class ShardFit:
    def __init__(self, spec: FitSpec, page_sets: Mapping[str, PageSet], resources: Resources) -> None:
        self.spec, self.resources, self.layout = spec, resources, spec.layout
        self.backends = {
            name: on_device(own.backend_type, spec, resources)(spec, name, resources)
            for name, own in page_sets.items()
        }
        self.set_aside: SetAside | None = None

    def begin_page(self, dataset: str, page: Page, scratch: Scratch) -> None:
        """Start a page's scores at its offsets, and settle which of its rows are learnt from."""
        state = self.backends[dataset].add_page(page)
        spec, offsets = self.spec, page.offsets(scratch)
        for stored in filter(None, (state.scores, state.base_margin)):
            overwrite(stored, offsets, scratch)
        if not isinstance(state, TrainingState):
            return
        weights = page.weights(scratch)
        if spec.class_weights:  # Otherwise the labels need not be read.
            weights = spec.with_class_weights(page.with_scores(state.scores.load(scratch), scratch)).weights
        if spec.holdout and state.is_held_out:
            is_learnt, is_held_out = spec.holdout.masks(page, scratch)
            overwrite(state.is_held_out, is_held_out, scratch)
            weights = weights * is_learnt
        if state.training_weights:
            overwrite(state.training_weights, weights, scratch)
        state.move_to_roots(weights, scratch)

    def over_pages(self, work: Callable[[Any, Scratch], Result], dataset: str | None = None) -> Result | None:
        """Merge what `work` makes of each page's state, in one dataset or in all."""
        backends = (backend for name, backend in self.backends.items() if dataset in (None, name))
        states = [state for backend in backends for state in backend.states]
        threads = threads_for(sum([state.page.rows for state in states]))
        return self.resources.map_reduce(work, states, threads=threads)

    def set_layout(self, layout: BinLayout) -> None:
        """Take note that all the pages now have these bins."""
        self.layout = layout
        for backend in self.backends.values():
            backend.layout = layout

    def set_objective(self, objective: Objective) -> None:
        self.spec = replace(self.spec, objective=objective)
        for backend in self._all_backends():
            backend.set_spec(self.spec)

    def drop_backend(self, dataset: str) -> None:
        """Free a dataset's row state, if it has any."""
        if dataset in self.backends:
            self.backends.pop(dataset).close()

    def note_added(self, updates: Sequence[RoundUpdate]) -> None:
        if self.set_aside:
            self.set_aside.pending.extend(updates)

    def absorb(self, other: "ShardFit") -> None:
        for name, backend in other.backends.items():
            if self.backends.setdefault(name, backend) is not backend:
                self.backends[name].absorb(backend)
        if self.set_aside and other.set_aside:
            self.set_aside.backend.absorb(other.set_aside.backend)
        self.set_aside = self.set_aside or other.set_aside

    def close(self) -> None:
        for backend in self._all_backends():
            backend.close()

    def _all_backends(self) -> list[PageBackend]:
        return [*self.backends.values(), *([self.set_aside.backend] if self.set_aside else [])]
