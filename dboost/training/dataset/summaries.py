"""The first pass over a source: labels, distinct values, and a sample for the quantiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import checksum, draw_rows
from dboost.kernels.jit import Array
from dboost.kernels.sparse import Entries, list_chosen
from dboost.kernels.summaries import KeyTables, summarise_entries, summarise_numbers
from dboost.learning.merging import merge
from dboost.learning.randomness import stream
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder, DistinctNumbers, empty_key_tables
from dboost.model.ensemble import Target
from dboost.model.number_blocks import NumberBlocks
from dboost.model.values import keys_of
from dboost.training.dataset.converters import NumberedBatch
from dboost.training.dataset.labels import LabelSummariser, LabelSummary
from dboost.training.protocol.partition import NumberedBatches, Partition, cut
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Scan, Shard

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
    is_weighed: bool = False
    """Whether the sampled values will be matched with their rows' weights."""

    def key_tables(self, rows: int) -> KeyTables:
        """Make the tables for the numbers that the sample may miss. A sample of all the rows misses none."""
        return empty_key_tables(len(self.numbers), 0 if self.sample_share >= 1 else rows)

    def sampled_rows(self, first_row: int, weights: Array) -> Array:
        return draw_rows(SAMPLE_STREAM, first_row, self.sample_share, weights)

    @cached_property
    def numbers(self) -> list[str]:
        return [name for name, categorical in self.categorical.items() if not categorical]

    @property
    def others(self) -> list[str]:
        names = dict.fromkeys([*self.target.columns, *self.checked])
        return [name for name in names if name not in self.categorical]


class NumberSample(NamedTuple):
    """Some sampled rows, in the order of the table."""

    rows: Array
    weights: Array
    numbers: Array
    """Shape (number columns, rows), as float32 if the columns are.

    Unless it is to be weighed, a sparse matrix's sample is shorter: each column has its non-zeros first, and
    the zeros that all of them end with are left out.
    """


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
    samples: list[NumberSample]
    other_checksums: dict[str, int]

    @property
    def checksums(self) -> dict[str, int]:
        of_numbers = dict(zip(self.numbers.names, self.numbers.checksums.tolist(), strict=True))
        return of_numbers | self.other_checksums


_Features = tuple[NumberSummary, dict[str, Distinct], list[NumberSample], dict[str, int]]


class _ReadFeatures:
    """Summarises the features of each batch: the numbers block by block, and the categories one by one."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._names, self._scratch = spec.numbers, scratch
        self._blocks = NumberBlocks(dict(enumerate(spec.numbers)))
        self._found = spec.key_tables(len(partition.rows))
        self._number_checksums = np.zeros(len(spec.numbers), np.uint64)
        self._finders = {name: DistinctFinder(object) for name, x in spec.categorical.items() if x}
        self._category_checksums = dict.fromkeys(self._finders, 0)
        self._samples: list[NumberSample] = []

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        numbers: Array = np.empty((len(self._names), len(sampled)), self._blocks.dtype_of(batch))
        sample = NumberSample(first_row + sampled, weights[sampled], numbers)
        for columns, rows, matrix in self._blocks.of(batch):
            first = first_row + rows.start
            summarise_numbers(matrix, columns, first, weights[rows], self._found, self._number_checksums)
            within = slice(*sampled.searchsorted([rows.start, rows.stop]))
            if within.stop - within.start < matrix.shape[1]:
                matrix = matrix.take(sampled[within] - rows.start, axis=1)
            numbers[columns, within] = matrix
        self._samples += [sample] if len(sampled) else []
        keys, ignored = self._scratch.array("keys", weights.shape, np.uint64), np.flatnonzero(weights == 0)
        for name, finder in self._finders.items():
            self._category_checksums[name] += checksum(keys_of(batch[name], keys), first_row)
            keys[ignored] = 0
            finder.add(keys, batch[name])

    def result(self) -> _Features:
        numbers = NumberSummary(
            self._names, DistinctNumbers.among(self._found.tables), self._number_checksums
        )
        categories = {name: finder.result() for name, finder in self._finders.items()}
        return numbers, categories, self._samples, self._category_checksums


class _SparseFeatures:
    """Summarises the features from a sparse matrix's entries. The batches only supply the rows' weights."""

    def __init__(self, spec: SummarySpec, partition: Partition, scratch: Scratch) -> None:
        self._spec, self._partition = spec, partition
        self._batches: list[tuple[Array, Array, Array]] = []

    def add(self, first_row: int, batch: pa.RecordBatch, weights: Array, sampled: Array) -> None:
        self._batches.append((weights > 0, first_row + sampled, weights[sampled]))

    def result(self) -> _Features:
        counted, sampled, weights = map(np.concatenate, zip(*self._batches, strict=True))
        names, first_row = self._spec.numbers, self._partition.first_row
        entries = self._partition.source.entries(names)
        assert entries is not None
        columns, rows, values = _by_column(entries, len(names))
        bounds = np.searchsorted(columns, np.arange(len(names) + 1))
        found = self._spec.key_tables(int(np.diff(bounds).max()) + 1)
        checksums = np.empty(len(names), np.uint64)
        summarise_entries(bounds, rows, values.astype(np.float64), first_row, counted, found, checksums)
        in_sample = np.full(len(counted), -1, np.int32)
        in_sample[sampled - first_row] = np.arange(len(sampled))
        chosen = np.flatnonzero(in_sample[rows] >= 0)
        columns, positions, length = columns[chosen], in_sample[rows[chosen]], len(sampled)
        if not self._spec.is_weighed:
            positions = np.arange(len(chosen)) - chosen.searchsorted(bounds)[columns]
            length = int(positions.max(initial=-1)) + 1
        numbers = np.zeros((len(names), length), np.float32 if values.dtype == np.float32 else np.float64)
        numbers[columns, positions] = values[chosen]
        samples = [NumberSample(sampled, weights, numbers)] if len(sampled) else []
        return NumberSummary(names, DistinctNumbers.among(found.tables), checksums), {}, samples, {}


def _by_column(entries: Entries, count: int) -> tuple[Array, Array, Array]:
    """Return the column, the row and the value of each entry of the chosen columns, in that order."""
    room = 2 * len(entries.values) * count // len(entries.chosen)
    while (size := list_chosen(entries, *(listed := np.empty((2, room), np.int64)))) > room:
        room = size
    rows, positions = listed[:, :size]
    columns = entries.chosen[entries.positions[positions]].astype(np.min_scalar_type(count))
    order = np.argsort(columns, kind="stable")
    return columns[order], rows[order], entries.values[positions[order]]


@dataclass(frozen=True)
class Summarise(Request[Summary], replay=not_replayed):
    dataset: str
    spec: SummarySpec
    will_read_again: bool = False
    """Whether the next pass reads these same columns."""

    def answer(self, shard: Shard) -> Summary | None:
        spec, parts, features = self.spec, shard.parts_of(self.dataset), list(self.spec.categorical)
        only_numbers = features and not any(spec.categorical.values())
        if only_numbers and all(part.source.entries(features) is not None for part in parts):
            columns = [*spec.target.columns, *spec.others]
            return shard.scan(parts, columns, partial(_summarise, spec, kind=_SparseFeatures))
        partitions = [x.share_of_rows() for x in shard.partitions_of(self.dataset)]
        if threads := shard.column_readers(self.dataset, len(features)):
            return reduce(merge, [self._by_columns(shard, x, threads) for x in partitions if x.rows], None)
        work = partial(_summarise, spec, kind=_ReadFeatures)
        return shard.scan(parts, [*features, *spec.others], work, self.will_read_again)

    def _by_columns(self, shard: Shard, partition: Partition, threads: int) -> Summary | None:
        """Give each thread some columns of all the rows. It then decodes only those, and no tables are merged."""
        features = list(self.spec.categorical.items())

        def work(index: int, spec: SummarySpec, *scanned: Any) -> dict[int, Any]:
            summarise = _summarise_features if index else partial(_summarise, kind=_ReadFeatures)
            return {index: summarise(spec, *scanned)}

        scans, checked = [], tuple(x for x in self.spec.checked if x not in self.spec.categorical)
        for index, some in enumerate(cut(range(len(features)), threads)):
            own = dict(features[some.start : some.stop])
            spec = replace(self.spec, categorical=own, checked=checked)
            others = list(filter(None, [spec.target.weight])) if index else spec.others
            scans.append(Scan(partition, [*own, *others], partial(work, index, spec), index == 0))
        found = shard.run_scans(scans, threads) or {}
        first, *rest = [found[index] for index in range(len(scans))]
        return _side_by_side([first, *(Summary(first.labels, *features) for features in rest)], self.spec)


def _side_by_side(parts: Sequence[Summary], spec: SummarySpec) -> Summary:
    """Join the summaries of the same rows and different features."""
    distinct = DistinctNumbers.stacked([part.numbers.distinct for part in parts])
    numbers = NumberSummary(spec.numbers, distinct, np.concatenate([x.numbers.checksums for x in parts]))
    samples = []
    if parts[0].samples:
        rows, weights, _ = zip(*parts[0].samples, strict=True)
        values = np.block([[sample.numbers for sample in part.samples] for part in parts])
        samples = [NumberSample(np.concatenate(rows), np.concatenate(weights), values)]
    categories = {name: found for part in parts for name, found in part.categories.items()}
    checksums = {
        name: x for part in parts for name, x in part.other_checksums.items() if name not in spec.numbers
    }
    return Summary(parts[0].labels, numbers, categories, samples, checksums)


def _summarise_features(
    spec: SummarySpec, partition: Partition, batches: NumberedBatches, scratch: Scratch
) -> _Features:
    features = _ReadFeatures(spec, partition, scratch)
    for first_row, batch in batches:
        rows = NumberedBatch(partition, range(first_row, first_row + batch.num_rows), batch)
        weights = rows.weights(spec.target.weight)
        features.add(first_row, batch, weights, spec.sampled_rows(first_row, weights))
    return features.result()


def _summarise(
    spec: SummarySpec,
    partition: Partition,
    batches: NumberedBatches,
    scratch: Scratch,
    kind: type[_ReadFeatures | _SparseFeatures],
) -> Summary:
    labels, features = LabelSummariser(spec.target), kind(spec, partition, scratch)
    others = dict.fromkeys(spec.others, 0)
    for first_row, batch in batches:
        shape = (batch.num_rows,)
        weights = labels.add(NumberedBatch(partition, range(first_row, first_row + batch.num_rows), batch))
        features.add(first_row, batch, weights, spec.sampled_rows(first_row, weights))
        for name in others:
            others[name] += checksum(keys_of(batch[name], scratch.array("keys", shape, np.uint64)), first_row)
    numbers, categories, samples, checksums = features.result()
    return Summary(labels.result(), numbers, categories, samples, checksums | others)
