"""Turning batches of a source into the fields of records, and refusing values that cannot be learnt."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Protocol

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.binning import bin_columns, bin_values
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.calendar_parts import clocks_of
from dboost.model.encodings import Categories, split_off_numbers
from dboost.model.ensemble import Target
from dboost.model.number_blocks import NumberBlocks
from dboost.model.predictor import Predictor
from dboost.model.values import (
    Family,
    family_of,
    has_small_dictionary,
    keys_of,
    look_up_entries,
    numbers_of,
    python_values,
)
from dboost.model.zones import Zone
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.partition import Partition

LARGEST_LABEL, LARGEST_WEIGHT = 1e120, 1e25  # Squares must fit float64, and hessians float32.

_PADDING = np.full(256, np.inf)  # The kernels that bin take this many thresholds.

Fields = list[tuple[Any, ...]]


@dataclass(frozen=True)
class NumberedBatch:
    """A batch that knows its rows' global numbers, so that an error can say where a value is."""

    partition: Partition
    numbers: range | Array
    batch: pa.RecordBatch

    def labels(self, target: Target) -> Array:
        """Return the labels as float64. A class is given as its position among the target's classes."""
        if target.classes is None or target.soft:
            if family_of(self.batch[target.column].type) is not Family.NUMBER and not target.has_durations:
                self.refuse(target.column, np.zeros(1, bool), "a label must be a number")
            return self.finite(target.column, -LARGEST_LABEL, LARGEST_LABEL, "a label")
        codes = target.classes.codes(keys_of(self.batch[target.column]))
        if not (usable := codes >= 0).all():
            self.refuse(target.column, usable, "a label must be a class of the training data")
        return codes.astype(np.float64)

    def target_labels(self, name: str) -> Array:
        """Return the labels of one of several targets."""
        return self.finite(name, -LARGEST_LABEL, LARGEST_LABEL, "a label")

    def weights(self, name: str | None) -> Array:
        if name is None:
            return np.ones(self.batch.num_rows)
        return self.finite(name, 0, LARGEST_WEIGHT, "a weight")

    def events(self, name: str) -> Array:
        events = numbers_of(self.batch[name])
        if not (usable := (events == 0) | (events == 1)).all():
            self.refuse(name, usable, "an event must be true or 1 if it was observed, and else false or 0")
        return events

    def groups(self, name: str) -> Array:
        """Return each row's group as an int64 hash that lies in `ALL_QUERIES`."""
        return (self.present(name, "a group") >> np.uint64(2)).view(np.int64)

    def present(self, name: str, what: str) -> Array:
        keys = keys_of(self.batch[name])
        if not keys.all():
            self.refuse(name, keys != 0, f"every row needs {what}")
        return keys

    def finite(self, name: str, lowest: float, highest: float, what: str) -> Array:
        numbers = numbers_of(self.batch[name])
        if not (usable := (numbers >= lowest) & (numbers <= highest)).all():
            self.refuse(name, usable, f"{what} must be a finite number from {lowest:g} to {highest:g}")
        return numbers

    def refuse(self, name: str, usable: Array, rule: str) -> NoReturn:
        row, column = int(usable.argmin()), self.batch[name]
        value = repr(python_values(column.slice(row, 1))[0]) if column[row].is_valid else "no value"
        where = self.partition.source.locate(int(self.numbers[row]) - self.partition.first_row)
        raise DataError(f"Column {name!r} has {value} in {where}, but {rule}.")


class Converter(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def fields(self) -> Fields:
        """The fields that `convert` fills, as NumPy describes a structured type."""

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None: ...


class CombinedConverter:
    def __init__(self, *converters: Converter) -> None:
        self.parts = converters
        self.columns = [column for converter in converters for column in converter.columns]
        self.fields = [field for converter in converters for field in converter.fields]

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        for converter in self.parts:
            converter.convert(rows, out, scratch)


def binning_with(converter: Converter, binner: Callable[..., None]) -> Converter:
    """Return a converter that gives the same records, and bins its blocks of numbers with this function."""
    if isinstance(converter, CombinedConverter):
        return CombinedConverter(*(binning_with(part, binner) for part in converter.parts))
    return Bins(converter.features, 0, binner) if isinstance(converter, Bins) else converter


def in_blocks(converter: Converter, columns: int) -> list[Converter]:
    """Divide a converter into several that fill the same records, each from about this many columns at most."""
    if isinstance(converter, CombinedConverter):
        return [block for part in converter.parts for block in in_blocks(part, columns)]
    if isinstance(converter, Bins):
        return [
            Bins(converter.features[i : i + columns], i, converter.binner)
            for i in range(0, len(converter.features), columns)
        ]
    return [converter] if converter.columns else []


_SIDE_COLUMNS: Mapping[str, tuple[str, Callable[[NumberedBatch, str], Array]]] = {
    "weight": ("f8", lambda rows, name: rows.weights(name)),
    "offset": ("f8", lambda rows, name: rows.finite(name, -LARGEST_LABEL, LARGEST_LABEL, "an offset")),
    "group": ("i8", lambda rows, name: rows.groups(name)),
    "time": ("f8", lambda rows, name: rows.finite(name, -LARGEST_LABEL, LARGEST_LABEL, "a time")),
}
"""For each role that a column beside the labels can have: its type in a page, and how it is read and checked."""


class LabelsAndSides:
    """Fills the field "labels", with one value for each target, and a field for the role of each side column."""

    def __init__(self, target: Target, time: str | None = None) -> None:
        self._target, self._sides = target, target.side_columns | ({} if time is None else {"time": time})
        self.columns = [*target.label_columns, *self._sides.values()]
        self.fields: Fields = [("labels", "f8", (len(target.label_columns),))]
        self.fields += [(role, _SIDE_COLUMNS[role][0]) for role in self._sides]
        self._targets = NumberBlocks(dict(enumerate(target.names))) if target.more_targets else None

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        if self._targets:
            self._convert_targets(self._targets, rows, out["labels"])
        else:
            out["labels"][:, 0] = rows.labels(self._target)
        for index, name in enumerate(self._target.more_labels, 1):
            out["labels"][:, index] = rows.finite(name, -LARGEST_LABEL, LARGEST_LABEL, "a label")
        if self._target.event is not None:
            out["labels"][:, -1] = rows.events(self._target.event)
        for role, name in self._sides.items():
            out[role] = _SIDE_COLUMNS[role][1](rows, name)

    def _convert_targets(self, blocks: NumberBlocks, rows: NumberedBatch, out: Array) -> None:
        for targets, some_rows, matrix in blocks.of(rows.batch):
            if not -LARGEST_LABEL <= float(matrix.min()) <= float(matrix.max()) <= LARGEST_LABEL:
                for name in self._target.names:  # One of them raises the error that says where.
                    rows.target_labels(name)
            is_one_run = targets[-1] - targets[0] < len(targets)  # A slice is copied much faster.
            out[some_rows, slice(targets[0], targets[-1] + 1) if is_one_run else targets] = matrix.T


def padded(thresholds: Array) -> Array:
    return np.concatenate([thresholds, _PADDING[len(thresholds) :]])


class Bins:
    def __init__(
        self, features: Sequence[BinnedFeature], first: int = 0, binner: Callable[..., None] | None = None
    ) -> None:
        """The features' bins begin at position `first` of the field "bins".

        `binner` takes the place of `bin_columns`.
        """
        self.features, self._first, self.binner = features, first, binner
        self._numbers, self._others = split_off_numbers([feature.encoding for feature in features])
        self.columns = [column for feature in features for column in feature.encoding.columns]
        self.fields: Fields = [("bins", "u1", (len(features),))]
        self._thresholds = [feature.thresholds for feature in features]

    @cached_property
    def _float64_thresholds(self) -> Array:
        return np.array(list(map(padded, self._thresholds)))

    @cached_property
    def _float32_thresholds(self) -> Array:
        """The thresholds, rounded down. A float32 exceeds one of these exactly when it exceeds the original."""
        table = np.empty((len(self._thresholds), 256), np.float32)
        with np.errstate(over="ignore"):
            for start in range(0, len(table), 256):  # A wide table's thresholds would be large in float64.
                exact = np.array(list(map(padded, self._thresholds[start : start + 256])))
                (nearest := table[start : start + 256])[:] = exact
                np.nextafter(nearest, np.float32(-np.inf), out=nearest, where=nearest > exact)
        return table

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        numbers = scratch.array("numbers", out.shape)
        start = dict(out.dtype.fields or {})["bins"][1] + self._first
        cells = out.view(np.uint8).reshape(len(out), -1)
        for features, some_rows, matrix in self._numbers.of(rows.batch):
            thresholds = self._float32_thresholds if matrix.dtype == np.float32 else self._float64_thresholds
            (self.binner or bin_columns)(matrix, features, thresholds, cells[some_rows], start)
        for index, encoding in self._others.items():
            name, thresholds = encoding.columns[0], padded(self._thresholds[index])
            if isinstance(encoding, Categories) and has_small_dictionary(array := rows.batch[name]):
                entries = pa.RecordBatch.from_arrays([array.dictionary], [name])
                encoding.encode(entries, codes := numbers[: len(entries)])
                bin_values(codes, thresholds, bins := np.empty((len(codes), 1), np.uint8), 0)
                look_up_entries(bins[:, 0], array, cells[:, start + index])
            else:
                encoding.encode(rows.batch, numbers)
                bin_values(numbers, thresholds, cells, start + index)


class Keys:
    """Fills a field with the hashed keys of each column that has too many categories for bins."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self.fields: Fields = [(f"keys:{column}", "u8") for column in columns]

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        for column in self.columns:
            out[f"keys:{column}"] = keys_of(rows.batch[column], scratch.array("keys", out.shape, np.uint64))


def clock_field(column: str) -> str:
    return f"clocks:{column}"


class Clocks:
    """Fills a field with the local minutes of each of these date columns, from which a fit takes their parts."""

    def __init__(self, zones: Mapping[str, Zone]) -> None:
        self._zones, self.columns = zones, list(zones)
        self.fields: Fields = [(clock_field(column), "i4") for column in zones]

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        for column, zone in self._zones.items():
            seconds = numbers_of(rows.batch[column], scratch.array("numbers", out.shape))
            out[clock_field(column)] = clocks_of(seconds, zone)


class ModelScores:
    """Fills the field "scores" with a fitted model's scores. `unseen` counts categories that it does not know."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self.columns = predictor, predictor.columns
        self.fields: Fields = [("scores", "f8", (predictor.ensemble.outputs,))]
        self.unseen = Counter[str]()

    def convert(self, rows: NumberedBatch, out: Array, scratch: Scratch) -> None:
        predictor, outputs = self._predictor, self._predictor.ensemble.outputs
        for start, part, matrix in predictor.encode_slices(rows.batch, self.unseen, outputs):
            out["scores"][start : start + len(part)] = predictor.scores(matrix).T


def unseen_by(converter: Converter) -> Counter[str]:
    """Return the counts of the unknown categories that a converter has met so far."""
    if isinstance(converter, CombinedConverter):
        return sum(map(unseen_by, converter.parts), Counter())
    return converter.unseen if isinstance(converter, ModelScores) else Counter()
