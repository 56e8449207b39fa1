"""Predictions as Parquet files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from dboost.errors import ParameterError
from dboost.learning.scratch import Scratch
from dboost.storage.outputs.folders import Draft, Files
from dboost.training.dataset.converters import NumberedBatch
from dboost.training.protocol.partition import SCORED, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Shard

STEM = "predictions"  # The names of the files start with this.

Written = tuple[Files, Counter[str]]
Scored = Iterator[tuple[pa.RecordBatch, list[pa.Array]]]
"""Consecutive slices of a batch, each with the arrays that are written for it."""


class Scorer(Protocol):
    columns: list[str]
    """The columns that it reads."""
    names: list[str]
    """The columns that it writes."""
    repetitive: list[str]
    """Those of the written columns that have few values."""

    def score(self, rows: NumberedBatch, unseen: Counter[str]) -> Scored: ...


def check_kept(keep: pa.Schema, written: list[str]) -> None:
    if clashes := [name for name, uses in Counter([*keep.names, *written]).items() if uses > 1]:
        raise ParameterError(f"Cannot keep {min(clashes)!r}: the output has a column of that name.")


@dataclass(frozen=True)
class WritePredictions(Request[Written], replay=not_replayed):
    """Has each shard write its predictions, and reply with its files and counts of unknown categories."""

    scorer: Scorer
    keep: pa.Schema
    draft: Draft

    def answer(self, shard: Shard) -> Written | None:
        return shard.scan(shard.parts_of(SCORED), [*self.scorer.columns, *self.keep.names], self._write)

    def _write(self, partition: Partition, batches: NumberedBatches, _: Scratch) -> Written:
        unseen, repetitive = Counter[str](), [*self.keep.names, *self.scorer.repetitive]
        outputs = self._outputs(partition, batches, unseen)
        return self.draft.write(partition.first_row, outputs, use_dictionary=repetitive), unseen

    def _outputs(
        self, partition: Partition, batches: NumberedBatches, unseen: Counter[str]
    ) -> Iterator[pa.RecordBatch]:
        names = [*self.keep.names, *self.scorer.names]
        for first_row, whole in batches:
            rows = NumberedBatch(partition, range(first_row, first_row + len(whole)), whole)
            for batch, arrays in self.scorer.score(rows, unseen):
                kept = [batch[field.name].cast(field.type) for field in self.keep]
                yield pa.RecordBatch.from_arrays([*kept, *arrays], names)
