"""The first pass over a source: labels, distinct values, and a sample for the quantiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import checksum, draw_uniform, number_keys
from dboost.kernels.jit import Array
from dboost.kernels.sparse import Entries, list_chosen
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import keys_of, numbers_of
from dboost.training.dataset.converters import NumberedBatch
from dboost.training.dataset.labels import LabelSummariser, LabelSummary
from dboost.training.protocol.partition import NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Shard

SAMPLE_STREAM = stream("bins")


@dataclass(frozen=True)
class SummarySpec:
    """Says which columns the first pass reads, and what share of their rows it samples."""

    target: Target
    categorical: Mapping[str, bool]
    """The feature columns, and whether each holds categories."""
    sample_share: float
    checked: tuple[str, ...] = ()
    """More columns, of which only a checksum is wanted."""

    @property
    def others(self) -> list[str]:
        names = dict.fromkeys([*self.target.columns, *self.checked])
        return [name for name in names if name not in self.categorical]


class Sample(NamedTuple):
    """Some sampled rows, in the order of the table."""

    rows: Array
    weights: Array
    numbers: Array
    """Shape (number columns, rows)."""


class Summary(NamedTuple):
    labels: LabelSummary
    distinct: dict[str, Distinct]
    samples: list[Sample]
    checksums: dict[str, int]


class _ReadFeatures:
    """Summarises the features of each batch."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._categorical, self._scratch = spec.categorical, scratch
        self._finders = {name: DistinctFinder(object if x else float) for name, x in spec.categorical.items()}
        self._samples: list[Sample] = []
        self._checksums = dict.fromkeys(spec.categorical, 0)

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        width, ignored = list(self._categorical.values()).count(False), np.flatnonzero(weights == 0)
        sample = Sample(first_row + sampled, weights[sampled], np.empty((width, len(sampled))))
        keys = self._scratch.array("keys", weights.shape, np.uint64)
        numbers, cells = self._scratch.array("numbers", weights.shape), iter(sample.numbers)
        for name, finder in self._finders.items():
            if categorical := self._categorical[name]:
                keys_of(batch[name], keys)
            else:
                next(cells)[:] = numbers_of(batch[name], numbers)[sampled]
                number_keys(numbers, keys)
            self._checksums[name] += checksum(keys, first_row)
            keys[ignored] = 0
            finder.add(keys, batch[name] if categorical else numbers)
        self._samples += [sample] if len(sampled) else []

    def result(self) -> tuple[dict[str, Distinct], list[Sample], dict[str, int]]:
        return {name: x.result() for name, x in self._finders.items()}, self._samples, self._checksums


class _SparseFeatures:
    """Summarises the features from a sparse matrix's entries. The batches only supply the rows' weights."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._names, self._partition = list(spec.categorical), partition
        self._batches: list[tuple[Array, Array, Array]] = []

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        self._batches.append((weights > 0, first_row + sampled, weights[sampled]))

    def result(self) -> tuple[dict[str, Distinct], list[Sample], dict[str, int]]:
        counted, sampled, weights = map(np.concatenate, zip(*self._batches, strict=True))
        span, entries = self._partition.rows, self._partition.source.entries(self._names)
        assert entries is not None
        sample = Sample(sampled, weights, np.zeros((len(self._names), len(sampled))))
        in_sample, counted_rows = np.full(len(span), -1, np.int32), np.count_nonzero(counted)
        in_sample[sampled - span.start] = np.arange(len(sampled))
        distinct, checksums = {}, {}
        columns = zip(self._names, _by_column(entries, len(self._names)), sample.numbers, strict=True)
        for name, (rows, values), cells in columns:
            positions = in_sample[rows]
            cells[positions[positions >= 0]] = values[positions >= 0]
            values = np.append(values, 0.0)  # The last stands for every row that has no entry.
            number_keys(values, keys := np.empty(len(values), np.uint64))
            factors = (2 * (span.start + rows) + 1).view(np.uint64)
            # The checksum of a column of zeros, whose odd factors add up to squares, and what entries change.
            of_zeros = int(keys[-1]) * (span.stop**2 - span.start**2)
            checksums[name] = of_zeros + int((keys[:-1] - keys[-1]) @ factors)
            seen = np.append(own := counted[rows], np.count_nonzero(own) < counted_rows) & (keys != 0)
            distinct[name] = Distinct.among([keys[seen]], [values[seen]])
        return distinct, [sample] if len(sampled) else [], checksums


def _by_column(entries: Entries, count: int) -> list[tuple[Array, Array]]:
    """The rows and the float64 values of each chosen column's entries."""
    room = 2 * len(entries.values) * count // len(entries.chosen)
    while (size := list_chosen(entries, *(listed := np.empty((2, room), np.int64)))) > room:
        room = size
    rows, positions = listed[:, :size]
    columns = entries.chosen[entries.positions[positions]].astype(np.min_scalar_type(count))
    order = np.argsort(columns, kind="stable")
    rows, values = rows[order], entries.values[positions[order]].astype(np.float64)
    bounds = np.searchsorted(columns[order], np.arange(count + 1)).tolist()
    return [(rows[start:stop], values[start:stop]) for start, stop in pairwise(bounds)]


@dataclass(frozen=True)
class Summarise(Request[Summary], replay=not_replayed):
    dataset: str
    spec: SummarySpec

    def answer(self, shard: Shard) -> Summary | None:
        spec, parts, features = self.spec, shard.parts_of(self.dataset), list(self.spec.categorical)
        only_numbers = features and not any(spec.categorical.values())
        if only_numbers and all(part.source.entries(features) is not None for part in parts):
            columns = [*spec.target.columns, *spec.others]
            return shard.scan(parts, columns, partial(_summarise, spec, _SparseFeatures))
        return shard.scan(parts, [*features, *spec.others], partial(_summarise, spec, _ReadFeatures))


def _summarise(
    spec: SummarySpec,
    kind: type[_ReadFeatures | _SparseFeatures],
    partition: Partition,
    batches: NumberedBatches,
    scratch: Scratch,
) -> Summary:
    labels, features = LabelSummariser(spec.target), kind(spec, partition, scratch)
    others = dict.fromkeys(spec.others, 0)
    for first_row, batch in batches:
        shape = (batch.num_rows,)
        weights = labels.add(NumberedBatch(partition, range(first_row, first_row + batch.num_rows), batch))
        draws = draw_uniform(SAMPLE_STREAM, first_row, scratch.array("draws", shape))
        features.add(first_row, batch, weights, np.flatnonzero((draws < spec.sample_share) & (weights > 0)))
        for name in others:
            others[name] += checksum(keys_of(batch[name], scratch.array("keys", shape, np.uint64)), first_row)
    distinct, samples, checksums = features.result()
    return Summary(labels.result(), distinct, samples, checksums | others)
