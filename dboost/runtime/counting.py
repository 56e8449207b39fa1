"""Counting the rows that pass a filter, which numbers them. On a cluster the workers count."""

from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.runtime.session import Session
from dboost.storage.sources.filters.condition import Condition
from dboost.training.protocol.partition import NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.source import Source
from dboost.training.worker.requests import DropDataset
from dboost.training.worker.shard import Shard

_DATASET = "unfiltered"


@dataclass(frozen=True)
class CountPassing(Request[Array], replay=not_replayed):
    """Replies with how many rows pass between each of these row numbers and the next."""

    condition: Condition
    offsets: Array

    def answer(self, shard: Shard) -> Array | None:
        return shard.scan(shard.parts_of(_DATASET), self.condition.names, self._count)

    def _count(self, part: Partition, batches: NumberedBatches, scratch: Scratch) -> Array:
        counts = np.zeros(len(self.offsets) - 1, np.int64)
        for row, batch in batches:
            first, last = np.searchsorted(self.offsets, [row, row + batch.num_rows - 1], "right")
            passing = row + np.flatnonzero(self.condition.passes(batch))
            counts[first - 1 : last] += np.diff(np.searchsorted(passing, self.offsets[first - 1 : last + 1]))
        return counts


def count_passing(session: Session, source: Source, condition: Condition, offsets: Array) -> Array:
    session.runner.place(Partition(_DATASET, source))
    counts = session.runner.ask(CountPassing(condition, offsets))
    session.runner.ask(DropDataset(_DATASET))
    return counts
