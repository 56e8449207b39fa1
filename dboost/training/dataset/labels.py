"""Summarising labels and weights, and checking them as a whole."""

import math
from typing import NamedTuple

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass
from dboost.learning.merging import Largest, merge
from dboost.learning.metrics.base import MetricContext
from dboost.learning.objectives.base import Objective
from dboost.learning.quantisation import integer_bits, power_of_two_near
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import Family, family_of
from dboost.training.dataset.converters import LARGEST_LABEL, LARGEST_WEIGHT, NumberedBatch
from dboost.training.protocol.source import Source

MOST_CLASSES = 10_000
_MARGIN = 1.2  # An estimated count of distinct values is surely within this factor.


class Extent(NamedTuple):
    """The least and the greatest label. Each comes with its first row, negated, so merging keeps the earliest."""

    negated_lowest: Largest
    highest_at: Largest

    @classmethod
    def of(cls, values: Array, first_row: int) -> "Extent":
        low, high = int(values.argmin()), int(values.argmax())
        lowest = Largest((-float(values[low]), -first_row - low))
        return cls(lowest, Largest((float(values[high]), -first_row - high)))

    @property
    def lowest(self) -> float:
        return float(-self.negated_lowest.value[0])

    @property
    def highest(self) -> float:
        return float(self.highest_at.value[0])


class Weights(NamedTuple):
    heaviest: Largest
    positive: int
    exponents: int
    """The sum of the binary exponents of the positive weights."""

    @classmethod
    def of(cls, weights: Array) -> "Weights":
        exponents = int(np.frexp(weights)[1].sum())
        return cls(Largest(float(weights.max())), int(np.count_nonzero(weights)), exponents)

    @classmethod
    def of_ones(cls, rows: int) -> "Weights":
        return cls(Largest(1.0), rows, rows)

    @property
    def spread(self) -> float:
        """How many bits the heaviest weight lies above a typical one."""
        return math.frexp(self.heaviest.value)[1] - self.exponents / self.positive


class LabelSummary(NamedTuple):
    rows: int
    distinct: Distinct
    labels: Extent | None
    """The least and the greatest label, or None if the labels are text."""
    weights: Weights

    @property
    def weight_scale(self) -> float:
        """The factor that turns weights into integers whose sum fits an int64."""
        return math.ldexp(0.5, integer_bits(self.rows)) / power_of_two_near(self.weights.heaviest.value)

    def metric_context(self, objective: Objective, positive: PositiveClass) -> MetricContext:
        middle = 0.0 if self.labels is None else self.labels.lowest / 2 + self.labels.highest / 2
        return MetricContext(objective, middle, self.weight_scale, positive)

    def check(self, target: Target) -> None:
        if self.labels and 0 < self.labels.highest - self.labels.lowest < 1 / LARGEST_LABEL:
            raise DataError(
                f"The labels in column {target.column!r} differ by less than 1e-120. Scale them up."
            )
        if self.weights.heaviest.value < 1 / LARGEST_WEIGHT:
            raise DataError(f"Every weight in column {target.weight!r} is zero, or below 1e-25.")
        if self.weights.spread > integer_bits(self.rows) - 6:
            raise DataError(
                f"The weight {self.weights.heaviest.value:g} in column {target.weight!r} is so far above the "
                "others that they would not count. Cap it."
            )

    def check_for(self, objective: Objective, target: Target, source: Source) -> None:
        if objective.classifies:
            return
        if (labels := self.labels) is None:
            raise DataError(f"The target {target.column!r} holds text, but {objective.name} needs numbers.")
        lowest, highest = objective.lowest_label, objective.highest_label
        for value, extreme in ((labels.lowest, labels.negated_lowest), (labels.highest, labels.highest_at)):
            if not lowest <= value <= highest:
                raise DataError(
                    f"Column {target.column!r} has {value!r} in {source.locate(-extreme.value[1])}, but "
                    f"{objective.name} needs labels from {lowest:g} to {highest:g}."
                )


class LabelSummariser:
    def __init__(self, target: Target) -> None:
        self._target, self._finder = target, DistinctFinder(object)
        self._total: tuple[int, Extent | None, Weights] | None = None

    def add(self, rows: NumberedBatch) -> Array:
        """Add a batch to the summary, and return its rows' weights."""
        name, labels = self._target.column, None
        is_text = family_of(rows.batch[name].type) is Family.TEXT
        if not is_text:
            labels = Extent.of(rows.labels(self._target), int(rows.numbers[0]))
        self._finder.add(rows.present(name, "a label"), rows.batch[name])
        if is_text:
            check_class_count(self._finder.result().count, name, is_exact=False)
        weights = rows.weights(self._target.weight)
        summed = Weights.of_ones(len(weights)) if self._target.weight is None else Weights.of(weights)
        self._total = merge(self._total, (len(weights), labels, summed))
        return weights

    def result(self) -> LabelSummary:
        assert self._total is not None
        rows, labels, weights = self._total
        return LabelSummary(rows, self._finder.result(), labels, weights)


def check_class_count(count: int, column: str, is_exact: bool) -> None:
    if count > MOST_CLASSES * (1 if is_exact else _MARGIN):
        raise DataError(f"The target {column!r} has more than {MOST_CLASSES:,} classes, which is the limit.")
