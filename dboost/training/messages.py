"""Everything that is asked of a shard.

Training is a conversation. A small request goes to every shard, and their replies are merged, in any order,
by `dboost.learning.merging.merge`. A fit is `Summarise`, `Bin` and `Begin`, and then for each round one `Fill`
for each level of the trees and one `Advance`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from dboost.kernels.jit import Array
from dboost.model.ensemble import Target
from dboost.training.layout import Layout
from dboost.training.paging import PageWriter
from dboost.training.passes import ShardFit
from dboost.training.shard import Shard
from dboost.training.specs import Advanced, Begun, FitSpec, HistogramOrder, Routing, Update
from dboost.training.summaries import Summary, Survey, summarise

Reply_co = TypeVar("Reply_co", covariant=True)


class Request(Protocol[Reply_co]):
    def answer(self, shard: Shard) -> Reply_co | None:
        """None if the shard has no rows that the request is about."""


@dataclass(frozen=True)
class Summarise:
    dataset: str
    survey: Survey

    def answer(self, shard: Shard) -> Summary | None:
        columns = [*self.survey.categorical, *self.survey.target.columns]
        return shard.scan(self.dataset, columns, partial(summarise, self.survey))


@dataclass(frozen=True)
class Bin:
    """Replies with the number of pages made."""

    dataset: str
    layout: Layout
    target: Target
    outputs: int

    def answer(self, shard: Shard) -> int:
        writer = PageWriter(shard, self.layout, self.target, self.outputs)
        pages = shard.scan(self.dataset, [*self.layout.columns, *self.target.columns], writer.write) or []
        shard.pages += sorted(pages, key=lambda page: page.first_row)
        return len(pages)


@dataclass(frozen=True)
class Begin:
    spec: FitSpec

    def answer(self, shard: Shard) -> Begun | None:
        shard.end_fit()
        shard.fit = ShardFit(self.spec, shard.pages, shard.resources)
        return shard.fit.begin()


@dataclass(frozen=True)
class Fill:
    routing: Routing
    order: HistogramOrder

    def answer(self, shard: Shard) -> Array | None:
        assert shard.fit is not None
        return shard.fit.fill(self.routing, self.order)


@dataclass(frozen=True)
class Advance:
    update: Update
    next_round: int | None
    order: HistogramOrder | None

    def answer(self, shard: Shard) -> Advanced:
        assert shard.fit is not None
        return shard.fit.advance(self.update, self.next_round, self.order)
