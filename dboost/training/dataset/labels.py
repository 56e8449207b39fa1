"""Summarising labels and weights, and checking them as a whole."""

import math
from typing import NamedTuple

import numpy as np

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass
from dboost.learning.merging import Largest, merge
from dboost.learning.metrics.base import MetricContext
from dboost.learning.moments import Moments
from dboost.learning.objectives.base import Objective
from dboost.learning.quantisation import integer_bits, power_of_two_near
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import Family, family_of
from dboost.training.dataset.converters import LARGEST_LABEL, LARGEST_WEIGHT, NumberedBatch
from dboost.training.protocol.source import Source

MOST_CLASSES = 10_000
_MARGIN = 1.2  # An estimated count of distinct values is surely within this factor.
_LEAST_SPREAD = 1e-140  # The inverse of its square must be finite.


class LabelRange(NamedTuple):
    """The least and the greatest label. Each comes with its first row, negated, so merging keeps the earliest."""

    negated_lowest: Largest
    highest_at: Largest

    @classmethod
    def of(cls, values: Array, first_row: int) -> "LabelRange":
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


class TargetSummary(NamedTuple):
    """One of several targets."""

    label_range: LabelRange
    moments: Moments
    """These are unweighted, but leave out the rows of weight zero."""
    other_values: int
    """The number of labels that are neither 0 nor 1."""

    @classmethod
    def of(cls, labels: Array, first_row: int, counted: Array | slice) -> "TargetSummary":
        others = int(np.count_nonzero(labels)) - int(np.count_nonzero(labels == 1))
        return cls(LabelRange.of(labels, first_row), Moments.of(labels[counted]), others)

    @property
    def spread(self) -> float:
        """The standard deviation. A constant has none, so its size stands in for it, or else 1."""
        sizes = self.moments.deviation, abs(self.moments.mean)
        return next((size for size in sizes if size > _LEAST_SPREAD), 1.0)


class LabelSummary(NamedTuple):
    rows: int
    distinct: Distinct
    labels: LabelRange | None
    """The least and the greatest label, or None if the labels are text."""
    weights: Weights
    targets: tuple[TargetSummary, ...] = ()
    """Each of several targets. `distinct` and `labels` are then about the first."""

    @property
    def weight_scale(self) -> float:
        """The factor that turns weights into integers whose sum fits an int64."""
        return math.ldexp(0.5, integer_bits(self.rows)) / power_of_two_near(self.weights.heaviest.value)

    def metric_context(self, objective: Objective, positive: PositiveClass) -> MetricContext:
        middle = 0.0 if self.labels is None else self.labels.lowest / 2 + self.labels.highest / 2
        means = tuple(own.moments.mean for own in self.targets)
        return MetricContext(objective, middle, self.weight_scale, positive, target_means=means)

    def _label_ranges(self, target: Target) -> list[tuple[str, LabelRange]]:
        ranges: list[LabelRange | None] = [own.label_range for own in self.targets] or [self.labels]
        return [(name, x) for name, x in zip(target.names, ranges, strict=True) if x is not None]

    def check(self, target: Target) -> None:
        for name, label_range in self._label_ranges(target):
            if 0 < label_range.highest - label_range.lowest < 1 / LARGEST_LABEL:
                raise DataError(f"The labels in column {name!r} differ by less than 1e-120. Scale them up.")
        if self.weights.heaviest.value < 1 / LARGEST_WEIGHT:
            raise DataError(f"Every weight in column {target.weight!r} is zero, or below 1e-25.")
        if self.weights.spread > integer_bits(self.rows) - 6:
            raise DataError(
                f"The weight {self.weights.heaviest.value:g} in column {target.weight!r} is so far above the "
                "others that they would not count. Cap it."
            )

    def check_for(self, objective: Objective, target: Target, source: Source) -> None:
        if objective.classifies and not target.soft:
            return
        if self.labels is None:
            raise DataError(f"The target {target.column!r} holds text, but {objective.name} needs numbers.")
        for name, label_range in self._label_ranges(target):
            _check_range(label_range, name, objective, source)


def _check_range(labels: LabelRange, column: str, objective: Objective, source: Source) -> None:
    lowest, highest = objective.lowest_label, objective.highest_label
    for value, extreme in ((labels.lowest, labels.negated_lowest), (labels.highest, labels.highest_at)):
        if not lowest <= value <= highest:
            raise DataError(
                f"Column {column!r} has {value!r} in {source.locate(-extreme.value[1])}, but "
                f"{objective.name} needs labels from {lowest:g} to {highest:g}."
            )


class LabelSummariser:
    def __init__(self, target: Target) -> None:
        self._target, self._finder = target, DistinctFinder(object)
        self._total: tuple[int, LabelRange | None, Weights] | None = None
        self._targets: tuple[TargetSummary, ...] | None = None

    def add(self, rows: NumberedBatch) -> Array:
        """Add a batch to the summary, and return its rows' weights."""
        name, labels = self._target.column, None
        is_text = family_of(rows.batch[name].type) is Family.TEXT
        if not is_text:
            labels = LabelRange.of(rows.labels(self._target), int(rows.numbers[0]))
        self._finder.add(rows.present(name, "a label"), rows.batch[name])
        if is_text:
            check_class_count(self._finder.result().count, name, is_exact=False)
        weights = rows.weights(self._target.weight)
        summed = Weights.of_ones(len(weights)) if self._target.weight is None else Weights.of(weights)
        self._total = merge(self._total, (len(weights), labels, summed))
        if self._target.more_targets:
            first_row, counted = int(rows.numbers[0]), slice(None) if weights.all() else weights > 0
            found = (TargetSummary.of(rows.target_labels(x), first_row, counted) for x in self._target.names)
            self._targets = merge(self._targets, tuple(found))
        return weights

    def result(self) -> LabelSummary:
        assert self._total is not None
        rows, labels, weights = self._total
        return LabelSummary(rows, self._finder.result(), labels, weights, self._targets or ())


def check_class_count(count: int, column: str, is_exact: bool) -> None:
    if count > MOST_CLASSES * (1 if is_exact else _MARGIN):
        raise DataError(f"The target {column!r} has more than {MOST_CLASSES:,} classes, which is the limit.")
