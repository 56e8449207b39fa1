"""The requests that every fit makes.

After `BeginFit` and the base score, each round is one `BuildHistograms` for each level of its trees, and then one
`FinishRound`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from dboost.cuda.card import MOST_CARD_SLOTS
from dboost.kernels.routing import Routing
from dboost.learning.merging import Largest, merge
from dboost.learning.objectives.base import Objective
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    AnyHistograms,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.page import Page
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Journal, Reply, Request, not_replayed, replayed_with_fit
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.narrowing import page_for_fit
from dboost.training.worker.row_state import TrainingState
from dboost.training.worker.shard import Shard

ROUNDS_AT_ONCE = 32  # The most rounds that one `AddRounds` carries.


class PagesRequest(Request[Reply], replay=not_replayed):
    """A request whose reply is merged from each page of the training dataset. It needs no fit."""

    def answer(self, shard: Shard) -> Reply | None:
        return shard.over_training_pages(self.on_page)

    @abstractmethod
    def on_page(self, page: Page, scratch: Scratch) -> Reply: ...


class StatesRequest(Request[Reply], replay=not_replayed):
    """A request whose reply is merged from the row state of each page that the fit is growing trees on."""

    def answer(self, shard: Shard) -> Reply | None:
        return shard.fit.over_pages(partial(self.on_state, shard.fit), TRAIN)

    @abstractmethod
    def on_state(self, fit: ShardFit, state: TrainingState, scratch: Scratch) -> Reply: ...


def _drops_pages(journal: Journal, request: "DropDataset") -> None:
    journal.pages.pop(request.dataset, None)
    journal.fit, journal.round = [], []


@dataclass(frozen=True)
class DropDataset(Request[None], replay=_drops_pages):
    """Drops a dataset's partitions and pages, and any fit."""

    dataset: str

    def answer(self, shard: Shard) -> None:
        shard.drop(self.dataset)


def _begins_anew(journal: Journal, request: "BeginFit") -> None:
    journal.fit, journal.round = [request], []


@dataclass(frozen=True)
class BeginFit(Request[None], replay=_begins_anew):
    spec: FitSpec

    def answer(self, shard: Shard) -> None:
        used = {name: x for name, x in shard.page_sets.items() if name == TRAIN or name in self.spec.metrics}
        shard.set_fit(ShardFit(self.spec, used, shard.resources))
        for dataset, page_set in used.items():
            shard.resources.map_reduce(partial(_begin_page, shard, dataset), page_set.pages)


def _begin_page(shard: Shard, dataset: str, page: Page, scratch: Scratch) -> None:
    shard.fit.begin_page(dataset, page_for_fit(shard, dataset, page, scratch), scratch)


@dataclass(frozen=True)
class AddRounds(Request[None], replay=replayed_with_fit):
    """Adds finished rounds to the scores."""

    updates: Sequence[RoundUpdate]

    def answer(self, shard: Shard) -> None:
        shard.fit.note_added(self.updates)
        for backend in shard.fit.backends.values():
            backend.add_rounds(self.updates)


def _ends_round(journal: Journal, request: "SetObjective") -> None:
    journal.fit, journal.round = [*journal.fit, request], []


@dataclass(frozen=True)
class SetObjective(Request[None], replay=_ends_round):
    """Changes the loss to another of as many outputs. A round that was started must be started again."""

    objective: Objective

    def answer(self, shard: Shard) -> None:
        shard.fit.set_objective(self.objective)


@dataclass(frozen=True)
class HistogramCapacity(Request[Largest], replay=not_replayed):
    """Replies with how many histograms a pass can fill. The number is negated, so that merging gives the least."""

    def answer(self, shard: Shard) -> Largest:
        capacity = shard.fit.backends[TRAIN].histogram_capacity()
        # If the job wants cards, a worker that has one may take over these rows in the middle of a round.
        return Largest(-min(capacity, MOST_CARD_SLOTS if shard.resources.card_problem else capacity))


def _only_routes(journal: Journal, request: "BuildHistograms") -> None:
    """The last routing of a round has all its splits, so it takes the place of the earlier ones."""
    earlier = [step for step in journal.round if not isinstance(step, BuildHistograms)]
    journal.round = [*earlier, BuildHistograms(request.routing, None)]


@dataclass(frozen=True)
class BuildHistograms(Request[AnyHistograms], replay=_only_routes, premerge=True):
    """Moves the training rows down to the leaves of `routing`, and fills the histograms of the wanted nodes."""

    routing: Routing
    wanted: HistogramRequest | None

    def answer(self, shard: Shard) -> AnyHistograms | None:
        return shard.fit.backends[TRAIN].build_histograms(self.routing, self.wanted)


def _keeps_only_trees(journal: Journal, request: "FinishRound") -> None:
    """The passes of a finished round are forgotten, and its trees join those of the rounds before."""
    last, update, start = journal.fit[-1], request.update, request.start
    if update and isinstance(last, AddRounds) and len(last.updates) < ROUNDS_AT_ONCE:
        journal.fit[-1] = AddRounds([*last.updates, update])
    elif update:
        journal.fit.append(AddRounds([update]))
    journal.round = [FinishRound(None, request.finished, replace(start, roots=None))] if start else []


@dataclass(frozen=True)
class FinishRound(Request[RoundReply], replay=_keeps_only_trees, premerge=True):
    """In one pass, adds round `finished` to the scores, computes its loss and metrics, and starts the next."""

    update: RoundUpdate | None
    """With None the scores are up to date, and only the training rows are visited."""
    finished: int
    start: RoundStart | None

    def answer(self, shard: Shard) -> RoundReply:
        shard.fit.note_added([self.update] if self.update else [])
        backends = (backend for name, backend in shard.fit.backends.items() if self.update or name == TRAIN)
        replies = (backend.finish_round(self.update, self.finished, self.start) for backend in backends)
        return reduce(merge, replies, RoundReply())._replace(slow_disks=int(shard.resources.waits_for_disk()))
