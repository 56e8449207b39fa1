"""How a model turns the user's columns into the numbers that its trees split on."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import mix_each, mix_one
from dboost.kernels.jit import Array
from dboost.model.calendar_parts import PARTS, clock_at, clocks_of, part_of
from dboost.model.number_blocks import NumberBlocks
from dboost.model.values import keys_of, numbers_of
from dboost.model.vocabulary import Vocabulary
from dboost.model.zones import Zone


class Row(NamedTuple):
    values: Mapping[str, Any]
    """Each column's `Plain` value."""
    keys: Mapping[str, int]
    """What `key_of` gives for the columns that are read as categories."""


class Encoding(Protocol):
    """An encoding makes one feature of the trees from one or two of the user's columns."""

    categorical: ClassVar[bool]
    """Whether the numbers are codes, which split into sets and not at a threshold."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        """Write a float64 for each row, NaN for missing. Returns how many values training never saw."""

    def encode_row(self, row: Row) -> tuple[float, bool]:
        """Do the same for one row, which is many times faster than making a batch of it."""


@dataclass(frozen=True)
class Numbers:
    categorical: ClassVar[bool] = False
    columns: tuple[str, ...]
    lost_in_float32: tuple[float, ...] | None = field(default=None, compare=False)
    """Export checks these thresholds, which separate values that float32 merges. None means that it is unknown."""

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        numbers_of(batch[self.columns[0]], out)
        return 0

    def encode_row(self, row: Row) -> tuple[float, bool]:
        return math.nan if (number := row.values[self.columns[0]]) is None else number, False


@dataclass(frozen=True)
class CalendarPart:
    """One of the `PARTS` of a date, in the zone that its column had in training."""

    categorical: ClassVar[bool] = False
    columns: tuple[str, ...]
    part: str
    zone: Zone

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        part_of(self.part, clocks_of(numbers_of(batch[self.columns[0]], out), self.zone), out)
        return 0

    def encode_row(self, row: Row) -> tuple[float, bool]:
        if (seconds := row.values[self.columns[0]]) is None:
            return math.nan, False
        whole = math.floor(seconds)
        return PARTS[self.part](clock_at(whole + self.zone.offset_at(whole))), False


@dataclass(frozen=True)
class Categories:
    """A category's code in the vocabulary. A value outside the vocabulary counts as missing."""

    categorical: ClassVar[bool] = True
    columns: tuple[str, ...]
    vocabulary: Vocabulary
    known: Vocabulary | None = None
    """If the column has too many categories for one feature, this has them all, and `vocabulary` only some."""

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        keys = keys_of(batch[self.columns[0]], out.view(np.uint64))
        codes = self.vocabulary.codes(keys)
        known = codes if self.known is None else self.known.codes(keys)
        new = np.count_nonzero(keys) - np.count_nonzero(known >= 0)
        out[:] = codes
        out[codes < 0] = np.nan
        return int(new)

    def encode_row(self, row: Row) -> tuple[float, bool]:
        if (code := self.vocabulary.code_of(key := row.keys[self.columns[0]])) >= 0:
            return code, False
        return math.nan, key != 0 and (self.known is None or self.known.code_of(key) < 0)


@dataclass(frozen=True, eq=False)
class Statistic:
    """A number learnt for each category, or pair of categories. Missing is a category, and a new one gets 0."""

    categorical: ClassVar[bool] = False
    columns: tuple[str, ...]
    vocabulary: Vocabulary
    values: Array
    meaning: str
    """This is "count", or "effect" and the number of an output, as in "effect 0"."""
    categories: str | None = None
    """What the keys stand for, as JSON with a list of values for each column. Only exports need them."""

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        keys = [keys_of(batch[column]) for column in self.columns]
        codes = self.vocabulary.codes(combine_keys(keys))
        out[:] = self.values.take(codes)
        out[codes < 0] = 0.0
        return int(np.count_nonzero(keys[0][codes < 0])) if len(keys) == 1 else 0

    def encode_row(self, row: Row) -> tuple[float, bool]:
        combined = 0
        for column in self.columns:
            combined = mix_one(combined, key := row.keys[column])
        if (code := self.vocabulary.code_of(combined)) >= 0:
            return self.values.item(code), False
        return 0.0, key != 0 and len(self.columns) == 1


def takes_categories(encoding: Encoding) -> bool:
    """Whether an encoding reads its columns as categories, which have no order."""
    return isinstance(encoding, Categories | Statistic)


def split_off_numbers(encodings: Sequence[Encoding]) -> tuple[NumberBlocks, dict[int, Encoding]]:
    """Return a reader of all the plain numbers among these encodings, and the other encodings by position."""
    numbers = {index: x.columns[0] for index, x in enumerate(encodings) if isinstance(x, Numbers)}
    return NumberBlocks(numbers), {index: x for index, x in enumerate(encodings) if index not in numbers}


def combine_keys(columns: Sequence[Array]) -> Array:
    """Hash each row's keys in several columns into one key. Missing counts as a value."""
    return reduce(mix_each, columns, np.zeros(len(columns[0]), np.uint64))


def identity_of(encoding: Encoding) -> tuple[object, ...]:
    """Return a hashable value that is equal for encodings that give the same numbers."""
    if isinstance(encoding, CalendarPart):
        return encoding.columns, encoding.part, encoding.zone.changes, encoding.zone.offsets
    tables = [getattr(getattr(encoding, "vocabulary", None), "keys", b""), getattr(encoding, "values", b"")]
    return type(encoding), encoding.columns, *(hashlib.blake2b(table).digest() for table in tables)
