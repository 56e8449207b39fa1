"""A few rows of a table of any size, for plots."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.hashing import draw_uniform
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.model.values import take
from dboost.training.driver.scored_data import place
from dboost.training.protocol.partition import SCORED, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Runner
from dboost.training.protocol.source import Source
from dboost.training.worker.shard import Shard

_STREAM = stream("excerpt")
_MOST_CELLS, _LEAST_ROWS = 2**22, 100

_Drawn = list[tuple[int, pa.RecordBatch]]


@dataclass(frozen=True)
class DrawRows(Request[_Drawn], replay=not_replayed):
    """Replies with batches of the drawn rows, each after the number of the first row that it was drawn from."""

    columns: Sequence[str]
    share: float

    def answer(self, shard: Shard) -> _Drawn | None:
        return shard.scan(shard.parts_of(SCORED), self.columns, self._draw)

    def _draw(self, _: Partition, batches: NumberedBatches, scratch: Scratch) -> _Drawn:
        drawn = []
        for first_row, batch in batches:
            draws = draw_uniform(_STREAM, first_row, scratch.array("draws", (batch.num_rows,)))
            if len(rows := np.flatnonzero(draws < self.share)):
                drawn.append((first_row, take(batch, rows).cast(plain_schema(batch.schema))))
        return drawn


def plain_schema(schema: pa.Schema) -> pa.Schema:
    """Replace dictionary types by their value types, because dictionaries differ from batch to batch."""
    return pa.schema({x.name: getattr(x.type, "value_type", x.type) for x in schema})


def join_batches(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the rows as one batch without dictionaries."""
    if not (plain := [batch.cast(plain_schema(batch.schema)) for batch in batches]):
        raise DataError("There are no rows to explain.")
    return pa.concat_batches([batch.cast(plain[0].schema) for batch in plain])


def sample_rows(runner: Runner, source: Source, columns: Sequence[str], rows: int) -> pa.RecordBatch:
    """Draw about this many rows, or fewer from a wide table. The same table always gives the same rows."""
    if source.rows == 0:
        raise DataError(f"There are no rows in {source.name}.")
    place(runner, Partition(SCORED, source))
    share = max(_LEAST_ROWS, min(rows, _MOST_CELLS // len(columns))) / source.rows
    drawn = sorted(runner.ask(DrawRows(columns, share)), key=lambda numbered: numbered[0])
    return join_batches(batch for _, batch in drawn)
