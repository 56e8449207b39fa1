"""The distinct values of a column, each of which gets scores of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.errors import DataError
from dboost.learning.scratch import Scratch
from dboost.model.values import keys_of, take
from dboost.training.protocol.partition import SCORED, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Runner
from dboost.training.worker.shard import Shard

MOST_SEGMENTS = 1000


@dataclass(frozen=True)
class ListSegments(Request[dict[int, list[Any]]], replay=not_replayed):
    """Replies with the column's values by their keys. Each comes in a list, so that replies merge."""

    column: str

    def answer(self, shard: Shard) -> dict[int, list[Any]] | None:
        return shard.scan(shard.parts_of(SCORED), [self.column], self._list)

    def _list(self, _: Partition, batches: NumberedBatches, scratch: Scratch) -> dict[int, list[Any]]:
        found = dict[int, list[Any]]()
        for _first_row, batch in batches:
            keys, rows = np.unique(keys_of(batch[self.column]), return_index=True)
            _check_count(self.column, len(found.keys() | keys.tolist()))
            values = take(batch[self.column], rows).to_pylist()
            found |= {key: [value if key else None] for key, value in zip(keys.tolist(), values, strict=True)}
        return found


def list_segments(runner: Runner, column: str) -> dict[int, Any]:
    """Return the scored data's values by their keys, in ascending order and with None for missing last."""
    found = {key: values[0] for key, values in runner.ask(ListSegments(column)).items()}
    _check_count(column, len(found))
    return dict(sorted(found.items(), key=lambda item: (item[1] is None, item[1])))


def _check_count(column: str, count: int) -> None:
    if count > MOST_SEGMENTS:
        raise DataError(f"by takes a column of up to {MOST_SEGMENTS:,} values, but {column!r} has more.")
