"""The requests of every fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dboost.kernels.jit import Array
from dboost.learning.histograms import Histograms
from dboost.learning.merging import Largest
from dboost.learning.selection import Buckets
from dboost.model.predictor import Predictor
from dboost.training import rebinning as revising
from dboost.training.dataset.binning import PageSpec, write_pages
from dboost.training.dataset.summaries import Summary, Survey, summarise
from dboost.training.protocol.bin_layout import BinLayout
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
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Journal, Reply, Request, not_replayed, replayed_with_fit
from dboost.training.quantiles import BucketCounter, Population, Residuals
from dboost.training.sampling import SampledFit, weigh
from dboost.training.worker.fit import ShardFit
from dboost.training.worker.shard import Shard

_ROUNDS_AT_ONCE = 32


def rebuild(
    shard: Shard, shares: Sequence[Partition], journal: Sequence[Request[Any]], request: Request[Reply]
) -> Reply | None:
    """Bring these shares to the state of `shard`, add them to it, and give their reply to `request`."""
    newcomer = Shard(shard.resources, shard.meter)
    newcomer.shares += shares
    try:
        for earlier in journal:
            earlier.answer(newcomer)
        reply = request.answer(newcomer)
    except BaseException:
        newcomer.close()
        raise
    shard.absorb(newcomer)
    return reply


def _keeps_pages(journal: Journal, request: "WritePages") -> None:
    journal.pages[request.dataset] = request


def _drops_pages(journal: Journal, request: "DropDataset") -> None:
    journal.pages.pop(request.dataset, None)
    journal.fit, journal.round = [], []


def _begins_fit(journal: Journal, request: "BeginFit") -> None:
    journal.fit, journal.round = [request], []


def _routes_rows(journal: Journal, request: "BuildHistograms") -> None:
    journal.round.append(BuildHistograms(request.routing, None))


def _resamples(journal: Journal, request: "Resample") -> None:
    journal.round.append(replace(request, opening=RoundStart(request.opening.number)))


def _drops_sample(journal: Journal, request: "Weigh") -> None:
    journal.fit, journal.round = [step for step in journal.fit if not isinstance(step, DrawSample)], []


def _keeps_only_trees(journal: Journal, request: "FinishRound") -> None:
    last, update = journal.fit[-1], request.update
    if update is None:
        pass
    elif isinstance(last, AddRounds) and not last.is_base_score and len(last.updates) < _ROUNDS_AT_ONCE:
        journal.fit[-1] = AddRounds([*last.updates, update])
    else:
        journal.fit.append(AddRounds([update]))
    start = request.opening
    journal.round = [FinishRound(None, request.finished, RoundStart(start.number))] if start else []


@dataclass(frozen=True)
class Summarise(Request[Summary], replay=not_replayed):
    dataset: str
    survey: Survey

    def answer(self, shard: Shard) -> Summary | None:
        return summarise(shard, self.dataset, self.survey)


@dataclass(frozen=True)
class WritePages(Request[None], replay=_keeps_pages):
    dataset: str
    spec: PageSpec

    def answer(self, shard: Shard) -> None:
        shard.pages += write_pages(shard, self.dataset, self.spec)


@dataclass(frozen=True)
class DropDataset(Request[None], replay=_drops_pages):
    """Drop a dataset's shares and pages, and any fit."""

    dataset: str

    def answer(self, shard: Shard) -> None:
        shard.forget(self.dataset)


# Beginning a fit


@dataclass(frozen=True)
class BeginFit(Request[None], replay=_begins_fit):
    spec: FitSpec

    def answer(self, shard: Shard) -> None:
        shard.set_fit(None)  # Frees the last fit's memory first.
        shard.set_fit(ShardFit(self.spec, shard.pages, shard.resources))
        shard.fit.begin()


@dataclass(frozen=True)
class SumForBaseScore(Request[StartingSums], replay=not_replayed):
    def answer(self, shard: Shard) -> StartingSums | None:
        return shard.fit.start()


@dataclass(frozen=True)
class TakeScores(Request[None], replay=replayed_with_fit):
    predictor: Predictor

    def answer(self, shard: Shard) -> None:
        revising.take_scores(shard, self.predictor)


@dataclass(frozen=True)
class AddRounds(Request[None], replay=replayed_with_fit):
    updates: Sequence[RoundUpdate]
    is_base_score: bool = False

    def answer(self, shard: Shard) -> None:
        shard.fit.add(self.updates, self.is_base_score)


@dataclass(frozen=True)
class HistogramCapacity(Request[Largest], replay=not_replayed):
    """Replies with how many histograms the tightest shard can fill in one pass, negated."""

    def answer(self, shard: Shard) -> Largest:
        return Largest(-shard.fit.capacity())


# Rounds


@dataclass(frozen=True)
class BuildHistograms(Request[Histograms], replay=_routes_rows, premerge=True):
    routing: Routing
    order: HistogramRequest | None

    def answer(self, shard: Shard) -> Histograms | None:
        return shard.fit.descend(self.routing, self.order)


@dataclass(frozen=True)
class FinishRound(Request[RoundReply], replay=_keeps_only_trees, premerge=True):
    update: RoundUpdate | None
    finished: int
    opening: RoundStart | None

    def answer(self, shard: Shard) -> RoundReply:
        return shard.fit.advance(self.update, self.finished, self.opening)


@dataclass(frozen=True)
class Resample(Request[GradientSummary], replay=_resamples, premerge=True):
    opening: RoundStart
    certain_size: float

    def answer(self, shard: Shard) -> GradientSummary | None:
        return shard.fit.resample(self.opening, self.certain_size)


@dataclass(frozen=True)
class Weigh(Request[Array], replay=_drops_sample):
    """Drop the last sample, and bring all rows up to date."""

    def answer(self, shard: Shard) -> Array | None:
        full, pending = shard.fit.unsampled()
        shard.swap_fit(full)
        return weigh(full, pending)


@dataclass(frozen=True)
class DrawSample(Request[None], replay=replayed_with_fit):
    number: int
    certain_size: float | None

    def answer(self, shard: Shard) -> None:
        shard.swap_fit(sampled := SampledFit(shard.fit))
        sampled.draw(self.number, self.certain_size)


# Exact quantiles


@dataclass(frozen=True)
class CountBuckets(Request[Buckets], replay=not_replayed, premerge=True):
    population: Population
    ranges: Array
    size: int

    def answer(self, shard: Shard) -> Buckets | None:
        self.population.count(shard, counter := BucketCounter(self.ranges, self.size))
        return counter.total()


@dataclass(frozen=True)
class SumClipped(Request[Array], replay=not_replayed):
    residuals: Residuals
    centres: Array
    clip: float

    def answer(self, shard: Shard) -> Array | None:
        return self.residuals.clipped_sums(shard, self.centres, self.clip)


# Choosing bins again


@dataclass(frozen=True)
class SampleHessians(Request[list[tuple[Array, Array]]], replay=not_replayed):
    share: float

    def answer(self, shard: Shard) -> list[tuple[Array, Array]] | None:
        return shard.fit.over_training(partial(revising.sample_hessians, self.share))


@dataclass(frozen=True)
class BinAgain(Request[None], replay=replayed_with_fit):
    layout: BinLayout

    def answer(self, shard: Shard) -> None:
        revising.bin_again(shard, self.layout)
