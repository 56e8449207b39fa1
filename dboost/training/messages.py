"""Everything that is asked of a shard.

Training is a conversation. A small request goes to every shard, and their replies are merged, in any order, by
`dboost.learning.merging.merge`. The plainest fit is `Summarise`, `Bin`, `Begin`, `Start` and `Add`, and then for
each round one `Descend` for each level of the trees and one `Advance`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from dboost.kernels.jit import Array
from dboost.learning.histograms import Histograms
from dboost.learning.merging import Largest
from dboost.learning.selection import Buckets
from dboost.model.predictor import Predictor
from dboost.training import revising
from dboost.training.layout import Layout
from dboost.training.paging import PageSpec, write_pages
from dboost.training.passes import ShardFit
from dboost.training.populations import BucketCounter, Population, Residuals
from dboost.training.sampled import SampledFit, weigh
from dboost.training.shard import Shard, Share
from dboost.training.specs import Advanced, FitSpec, HistogramOrder, Opened, Opening, Routing, Started, Update
from dboost.training.summaries import Summary, Survey, summarise

Reply = TypeVar("Reply")
Reply_co = TypeVar("Reply_co", covariant=True)


class Request(Protocol[Reply_co]):
    def answer(self, shard: Shard) -> Reply_co | None:
        """None if the shard has no rows that the request is about."""


class Shards(Protocol):
    def ask(self, request: Request[Reply]) -> Reply:
        """Send the request to every shard, and merge the replies."""


def rebuild(
    shard: Shard, shares: Sequence[Share], journal: Sequence[Request[Any]], request: Request[Reply]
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


# From sources to pages


@dataclass(frozen=True)
class Summarise:
    dataset: str
    survey: Survey

    def answer(self, shard: Shard) -> Summary | None:
        return summarise(shard, self.dataset, self.survey)


@dataclass(frozen=True)
class Bin:
    dataset: str
    spec: PageSpec

    def answer(self, shard: Shard) -> None:
        shard.pages += write_pages(shard, self.dataset, self.spec)


@dataclass(frozen=True)
class Forget:
    """Drop a dataset's shares and pages, and any fit."""

    dataset: str

    def answer(self, shard: Shard) -> None:
        shard.forget(self.dataset)


# Beginning a fit


@dataclass(frozen=True)
class Begin:
    spec: FitSpec

    def answer(self, shard: Shard) -> None:
        shard.set_fit(None)  # Frees the last fit's memory first.
        shard.set_fit(ShardFit(self.spec, shard.pages, shard.resources))
        shard.fit.begin()


@dataclass(frozen=True)
class Start:
    def answer(self, shard: Shard) -> Started | None:
        return shard.fit.start()


@dataclass(frozen=True)
class TakeScores:
    predictor: Predictor

    def answer(self, shard: Shard) -> None:
        revising.take_scores(shard, self.predictor)


@dataclass(frozen=True)
class Add:
    updates: Sequence[Update]
    is_base_score: bool = False

    def answer(self, shard: Shard) -> None:
        shard.fit.add(self.updates, self.is_base_score)


@dataclass(frozen=True)
class Capacity:
    """Replies with how many histograms the tightest shard can fill in one pass, negated."""

    def answer(self, shard: Shard) -> Largest:
        return Largest(-shard.fit.capacity())


# Rounds


@dataclass(frozen=True)
class Descend:
    routing: Routing
    order: HistogramOrder | None

    def answer(self, shard: Shard) -> Histograms | None:
        return shard.fit.descend(self.routing, self.order)


@dataclass(frozen=True)
class Advance:
    update: Update | None
    finished: int
    opening: Opening | None

    def answer(self, shard: Shard) -> Advanced:
        return shard.fit.advance(self.update, self.finished, self.opening)


@dataclass(frozen=True)
class Resample:
    opening: Opening
    certain_size: float

    def answer(self, shard: Shard) -> Opened | None:
        return shard.fit.resample(self.opening, self.certain_size)


@dataclass(frozen=True)
class Weigh:
    """Drop the last sample, and bring all rows up to date."""

    def answer(self, shard: Shard) -> Array | None:
        full, pending = shard.fit.unsampled()
        shard.swap_fit(full)
        return weigh(full, pending)


@dataclass(frozen=True)
class DrawSample:
    number: int
    certain_size: float | None

    def answer(self, shard: Shard) -> None:
        shard.swap_fit(sampled := SampledFit(shard.fit))
        sampled.draw(self.number, self.certain_size)


# Exact quantiles


@dataclass(frozen=True)
class CountBuckets:
    population: Population
    ranges: Array
    size: int

    def answer(self, shard: Shard) -> Buckets | None:
        self.population.count(shard, counter := BucketCounter(self.ranges, self.size))
        return counter.total()


@dataclass(frozen=True)
class SumClipped:
    residuals: Residuals
    centres: Array
    clip: float

    def answer(self, shard: Shard) -> Array | None:
        return self.residuals.clipped_sums(shard, self.centres, self.clip)


# Choosing bins again


@dataclass(frozen=True)
class SampleHessians:
    share: float

    def answer(self, shard: Shard) -> list[tuple[Array, Array]] | None:
        return shard.fit.over_training(partial(revising.sample_hessians, self.share))


@dataclass(frozen=True)
class BinAgain:
    layout: Layout

    def answer(self, shard: Shard) -> None:
        revising.bin_again(shard, self.layout)
