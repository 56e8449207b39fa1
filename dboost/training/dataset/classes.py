"""Listing the classes of a target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct
from dboost.model.values import keys_of, python_values, take
from dboost.model.vocabulary import Vocabulary
from dboost.training.dataset.labels import check_class_count
from dboost.training.protocol.partition import TRAIN, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, Shards, not_replayed
from dboost.training.worker.shard import Shard

_Labels = list[tuple[int, dict[int, Any]]]


@dataclass(frozen=True)
class ListLabels(Request[_Labels], replay=not_replayed):
    """Reads a column again. Replies, for each part of the rows, with its first row and its values by their keys."""

    column: str

    def answer(self, shard: Shard) -> _Labels | None:
        def work(partition: Partition, batches: NumberedBatches, scratch: Scratch) -> _Labels:
            found: dict[int, Any] = {}
            for _, batch in batches:
                keys, rows = np.unique(keys_of(batch[self.column]), return_index=True)
                values = python_values(take(batch[self.column], rows))
                found = dict(zip(keys.tolist(), values, strict=True)) | found
            return [(partition.first_row, found)]

        return shard.scan(shard.parts_of(TRAIN), [self.column], work)


def list_classes(shards: Shards, distinct: Distinct, column: str) -> Vocabulary:
    """Return the classes in ascending order. If they are too many for the summary, the column is read again."""
    check_class_count(distinct.count, column, is_exact=distinct.complete)
    if distinct.complete:
        return distinct.vocabulary()
    found: dict[int, Any] = {}
    for _, part in sorted(shards.ask(ListLabels(column)), key=lambda part: part[0]):
        found = part | found
    check_class_count(len(found), column, is_exact=True)
    return Distinct(np.array(list(found), np.uint64), np.array(list(found.values()), object)).vocabulary()
