"""Checking, summarising and encoding labels and weights."""

from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.merging import Largest, merge
from dboost.learning.metrics.base import Setting
from dboost.learning.objectives.base import Objective
from dboost.learning.scaling import integer_bits, power_of_two_near
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import Family, family_of, keys_of, numbers_of, plain_values
from dboost.training.shard import Share

MOST_CLASSES = 1000
_LARGEST_LABEL, _WEIGHT_RANGE = 1e120, (1e-25, 1e25)  # Squares must fit float64, and hessians float32.


class Extent(NamedTuple):
    """The extremes of a number column, each with the negated first row that has it."""

    negated_lowest: Largest
    highest_at: Largest

    @classmethod
    def of(cls, values: Array, first_row: int) -> "Extent":
        low, high = int(values.argmin()), int(values.argmax())
        return cls(
            Largest((-float(values[low]), -first_row - low)),
            Largest((float(values[high]), -first_row - high)),
        )

    @property
    def lowest(self) -> float:
        return float(-self.negated_lowest.value[0])

    @property
    def highest(self) -> float:
        return float(self.highest_at.value[0])


class LabelSummary(NamedTuple):
    rows: int
    distinct: Distinct
    labels: Extent | None
    """None for text."""
    weights: Extent

    def setting(self, objective: Objective) -> Setting:
        middle = 0.0 if self.labels is None else self.labels.lowest / 2 + self.labels.highest / 2
        unit = 2 * power_of_two_near(self.weights.highest)
        return Setting(objective, middle, 2.0 ** integer_bits(self.rows) / unit)


class LabelReader:
    """Reads the target's columns from the batches of one share, and refuses values that cannot be learnt."""

    def __init__(self, target: Target, share: Share) -> None:
        self._target, self._share = target, share

    def labels(self, first_row: int, batch: pa.RecordBatch) -> Array:
        """Float64: numbers, or positions in the target's classes."""
        name, classes = self._target.column, self._target.classes
        if classes is None:
            if family_of(batch[name].type) is not Family.NUMBER:
                self._refuse(first_row, batch, name, np.zeros(1, bool), "a label must be a number")
            labels = numbers_of(batch[name])
            if not (usable := np.abs(labels) <= _LARGEST_LABEL).all():
                self._refuse(first_row, batch, name, usable, "a label must be a finite number within ±1e120")
            return labels
        codes = classes.codes(keys_of(batch[name]))
        if not (usable := codes >= 0).all():
            self._refuse(first_row, batch, name, usable, "a label must be a class of the training data")
        return codes.astype(np.float64)

    def weights(self, first_row: int, batch: pa.RecordBatch) -> Array:
        if (name := self._target.weight) is None:
            return np.ones(batch.num_rows)
        weights = numbers_of(batch[name])
        if not (usable := (weights >= 0) & (weights <= _WEIGHT_RANGE[1])).all():
            self._refuse(first_row, batch, name, usable, "a weight must be a number from 0 to 1e25")
        return weights

    def _refuse(self, first_row: int, batch: pa.RecordBatch, name: str, usable: Array, rule: str) -> NoReturn:
        row = int(usable.argmin())
        value = (
            "no value" if not batch[name][row].is_valid else repr(plain_values(batch[name].slice(row, 1))[0])
        )
        where = self._share.source.locate(first_row - self._share.first_row + row)
        raise DataError(f"Column {name!r} has {value} in {where}, but {rule}.")


class LabelSummariser(LabelReader):
    def __init__(self, target: Target, share: Share) -> None:
        super().__init__(target, share)
        self._finder = DistinctFinder(object)
        self._extents: tuple[Extent | None, Extent] | None = None

    def add(self, first_row: int, batch: pa.RecordBatch) -> None:
        name, labels = self._target.column, None
        keys = keys_of(batch[name])
        self._finder.add(keys, batch[name])
        if family_of(batch[name].type) is not Family.TEXT:
            labels = Extent.of(self.labels(first_row, batch), first_row)
        elif not keys.all():
            self._refuse(first_row, batch, name, keys != 0, "every row needs a label")
        else:
            check_class_count(self._finder.result(), name)
        weights = Extent.of(self.weights(first_row, batch), first_row)
        self._extents = merge(self._extents, (labels, weights))

    def result(self) -> LabelSummary:
        assert self._extents is not None
        return LabelSummary(self._share.source.rows, self._finder.result(), *self._extents)


def check_class_count(distinct: Distinct, column: str) -> None:
    if distinct.count > MOST_CLASSES:
        raise DataError(f"The target {column!r} has more than {MOST_CLASSES} classes, which is the limit.")


def check_ranges(summary: LabelSummary, target: Target) -> None:
    if summary.labels and 0 < summary.labels.highest - summary.labels.lowest < 1 / _LARGEST_LABEL:
        raise DataError(f"The labels in column {target.column!r} differ by less than 1e-120. Scale them up.")
    if summary.weights.highest < _WEIGHT_RANGE[0]:
        raise DataError(f"Every weight in column {target.weight!r} is zero, or below 1e-25.")
