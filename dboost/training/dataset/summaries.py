"""The first pass over a source: labels, distinct values, and a sample for the quantiles."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import checksum, draw_uniform, number_keys
from dboost.kernels.jit import Array
from dboost.kernels.sparse import Entries, list_chosen
from dboost.kernels.summaries import add_keys, summarise_numbers
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder, DistinctNumbers, empty_key_tables
from dboost.model.ensemble import Target
from dboost.model.number_blocks import NumberBlocks
from dboost.model.values import keys_of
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

    @cached_property
    def numbers(self) -> list[str]:
        return [name for name, categorical in self.categorical.items() if not categorical]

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


@dataclass(frozen=True)
class NumberSummary:
    """The distinct values and the uint64 checksums of all the number columns."""

    names: list[str]
    distinct: DistinctNumbers
    checksums: Array

    def __add__(self, other: "NumberSummary") -> "NumberSummary":
        return replace(
            self, distinct=self.distinct + other.distinct, checksums=self.checksums + other.checksums
        )


class Summary(NamedTuple):
    labels: LabelSummary
    numbers: NumberSummary
    categories: dict[str, Distinct]
    samples: list[Sample]
    other_checksums: dict[str, int]

    @property
    def checksums(self) -> dict[str, int]:
        return (
            dict(zip(self.numbers.names, self.numbers.checksums.tolist(), strict=True)) | self.other_checksums
        )


_Features = tuple[NumberSummary, dict[str, Distinct], list[Sample], dict[str, int]]


class _ReadFeatures:
    """Summarises the features of each batch: the numbers block by block, and the categories one by one."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._names, self._scratch = spec.numbers, scratch
        self._blocks = NumberBlocks(dict(enumerate(spec.numbers)))
        self._found = empty_key_tables(len(spec.numbers), len(partition.rows))
        self._number_checksums = np.zeros(len(spec.numbers), np.uint64)
        self._finders = {name: DistinctFinder(object) for name, x in spec.categorical.items() if x}
        self._category_checksums = dict.fromkeys(self._finders, 0)
        self._samples: list[Sample] = []

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        sample = Sample(first_row + sampled, weights[sampled], np.empty((len(self._names), len(sampled))))
        for columns, rows, matrix in self._blocks.of(batch):
            first = first_row + rows.start
            summarise_numbers(matrix, columns, first, weights[rows], self._found, self._number_checksums)
            within = slice(*sampled.searchsorted([rows.start, rows.stop]))
            sample.numbers[columns, within] = matrix.take(sampled[within] - rows.start, axis=1)
        self._samples += [sample] if len(sampled) else []
        keys, ignored = self._scratch.array("keys", weights.shape, np.uint64), np.flatnonzero(weights == 0)
        for name, finder in self._finders.items():
            self._category_checksums[name] += checksum(keys_of(batch[name], keys), first_row)
            keys[ignored] = 0
            finder.add(keys, batch[name])

    def result(self) -> _Features:
        numbers = NumberSummary(self._names, DistinctNumbers.taken_from(self._found), self._number_checksums)
        categories = {name: finder.result() for name, finder in self._finders.items()}
        return numbers, categories, self._samples, self._category_checksums


class _SparseFeatures:
    """Summarises the features from a sparse matrix's entries. The batches only supply the rows' weights."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._names, self._partition = list(spec.categorical), partition
        self._batches: list[tuple[Array, Array, Array]] = []

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        self._batches.append((weights > 0, first_row + sampled, weights[sampled]))

    def result(self) -> _Features:
        counted, sampled, weights = map(np.concatenate, zip(*self._batches, strict=True))
        span, entries = self._partition.rows, self._partition.source.entries(self._names)
        assert entries is not None
        sample = Sample(sampled, weights, np.zeros((len(self._names), len(sampled))))
        in_sample, counted_rows = np.full(len(span), -1, np.int32), np.count_nonzero(counted)
        in_sample[sampled - span.start] = np.arange(len(sampled))
        found, checksums = (
            empty_key_tables(len(self._names), len(span)),
            np.empty(len(self._names), np.uint64),
        )
        for column, (rows, values) in enumerate(_by_column(entries, len(self._names))):
            positions = in_sample[rows]
            sample.numbers[column, positions[positions >= 0]] = values[positions >= 0]
            values = np.append(values, 0.0)  # The last stands for every row that has no entry.
            number_keys(values, keys := np.empty(len(values), np.uint64))
            factors = (2 * (span.start + rows) + 1).view(np.uint64)
            # The checksum of a column of zeros, whose odd factors add up to squares, and what entries change.
            of_zeros = int(keys[-1]) * (span.stop**2 - span.start**2)
            checksums[column] = (of_zeros + int((keys[:-1] - keys[-1]) @ factors)) % 2**64
            seen = np.append(own := counted[rows], np.count_nonzero(own) < counted_rows)
            add_keys(found, column, keys[seen])
        numbers = NumberSummary(self._names, DistinctNumbers.taken_from(found), checksums)
        return numbers, {}, [sample] if len(sampled) else [], {}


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
    numbers, categories, samples, checksums = features.result()
    return Summary(labels.result(), numbers, categories, samples, checksums | others)
