"""Exact quantiles of values that lie on many shards. `dboost.learning.selection` has the arithmetic."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

from dboost.kernels.jit import Array
from dboost.kernels.selection import tally_buckets
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.learning.selection import Buckets, select_quantiles
from dboost.training.protocol.requests import Request, Shards, not_replayed
from dboost.training.worker.shard import Shard


class BucketCounter:
    """Counts weighted values into buckets. Each thread has buckets of its own, which `total` merges."""

    def __init__(self, ranges: Array, size: int) -> None:
        self._ranges, self._size = ranges, size
        self._buckets: dict[Scratch, Buckets] = {}

    def add(
        self, members: Array, group_of: Array, values: Array, weights: Array, scale: float, scratch: Scratch
    ) -> None:
        if scratch not in self._buckets:
            self._buckets[scratch] = Buckets.empty(len(self._ranges), self._size)
        tally_buckets(members, group_of, values, weights, scale, self._ranges, self._buckets[scratch].cells)

    def total(self) -> Buckets | None:
        return reduce(merge, self._buckets.values(), None)


class GroupedValues(Protocol):
    """Values that a shard can compute. They fall into groups, and a quantile is wanted of each group."""

    def count(self, shard: Shard, counter: BucketCounter) -> None: ...


@dataclass(frozen=True)
class CountBuckets(Request[Buckets], replay=not_replayed, premerge=True):
    values: GroupedValues
    ranges: Array
    size: int

    def answer(self, shard: Shard) -> Buckets | None:
        self.values.count(shard, counter := BucketCounter(self.ranges, self.size))
        return counter.total()


def quantiles_of(shards: Shards, values: GroupedValues, levels: Array, rows: int) -> Array:
    return select_quantiles(lambda ranges, size: shards.ask(CountBuckets(values, ranges, size)), levels, rows)
