"""The scale that default penalties follow.

A penalty is added to a sum of hessians, and its default suits rows whose weights and hessians are of ordinary
size. The scale says how far the training rows are from that. It counts a whole-number weight as that many rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives import OBJECTIVES
from dboost.learning.objectives.classification import class_totals
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.page import Page
from dboost.training.protocol.requests import Reply, Shards, not_replayed
from dboost.training.worker.requests import PagesRequest

_ORDINARY = 4.0  # A scale within this factor of 1 counts as 1.


class WeightSums(NamedTuple):
    rows: int
    """The number of rows whose weight is above zero."""
    own: ExactSum
    with_classes: ExactSum
    start: Any
    """The objective's `start_partial` of these rows, if the base score is needed."""


@dataclass(frozen=True)
class _SumBeforeFit(PagesRequest[Reply], replay=not_replayed):
    spec: FitSpec

    def _rows(self, page: Page, scratch: Scratch) -> Rows:
        """A page's rows with their offsets for scores. Rows that are not learnt from have weight zero."""
        scores = scratch.array("starting scores", (self.spec.objective.outputs, page.rows))
        scores[:] = page.offsets(scratch)
        rows, holdout = page.with_scores(scores, scratch), self.spec.holdout
        return replace(rows, weights=rows.weights * holdout.masks(page, scratch)[0]) if holdout else rows


class SumClasses(_SumBeforeFit[dict[int, ExactSum]], replay=not_replayed):
    """Replies with each class's weight, before class weights."""

    def on_page(self, page: Page, scratch: Scratch) -> dict[int, ExactSum]:
        return class_totals(self._rows(page, scratch))


class SumWeights(_SumBeforeFit[WeightSums], replay=not_replayed):
    def on_page(self, page: Page, scratch: Scratch) -> WeightSums:
        weighted = self.spec.with_class_weights(rows := self._rows(page, scratch))
        own = ExactSum.of(rows.weights)
        with_classes = ExactSum.of(weighted.weights) if self.spec.class_weights else own
        start = self.spec.objective.start_partial(weighted) if _has_own_scale(self.spec) else None
        return WeightSums(int(np.count_nonzero(rows.weights)), own, with_classes, start)


@dataclass(frozen=True)
class SumDerivatives(_SumBeforeFit[tuple[ExactSum, ExactSum]], replay=not_replayed):
    """Replies with the weighted sums of the hessians and of the squared gradients."""

    base_score: Array | None
    """With None, the derivatives are taken where each score equals its label."""

    def on_page(self, page: Page, scratch: Scratch) -> tuple[ExactSum, ExactSum]:
        rows = self.spec.with_class_weights(self._rows(page, scratch))
        rows.scores[:] = rows.labels if self.base_score is None else rows.scores + self.base_score[:, None]
        with np.errstate(all="ignore"):  # A sum that is not finite is not used.
            _, gradients, hessians = self.spec.objective.derivatives(rows, scratch)
            return _weighted_sum(hessians, rows.weights), _weighted_sum(np.square(gradients), rows.weights)


def _weighted_sum(by_output: Array, weights: Array) -> ExactSum:
    return sum((ExactSum.of(values, weights) for values in by_output), ExactSum())


def _has_own_scale(spec: FitSpec) -> bool:
    """Whether the objective's hessians may depend on the unit of the labels."""
    if spec.objective.leaf_units is not None:  # It has taken each target's unit out already.
        return False
    name, is_refitted = spec.objective.name, spec.objective.leaf_quantiles is not None
    return name in ("poisson", "tweedie") or (name not in OBJECTIVES and not is_refitted)


def needs_measuring(spec: FitSpec) -> bool:
    return bool(spec.weighted or spec.class_weights) or _has_own_scale(spec)


def measure_scale(shards: Shards, spec: FitSpec) -> float:
    """Measure what the default penalties are multiplied by. The training data must already have its pages."""
    sums = shards.ask(SumWeights(spec))
    if sums.with_classes == ExactSum():  # The fit will say that it has no rows.
        return 1.0
    weight = min(1.0, float(sums.own) / sums.rows) * (sums.with_classes / sums.own)
    hessian, dispersion = _curvature(shards, spec, sums) if _has_own_scale(spec) else (1.0, 1.0)
    # Rare events have small hessians but a dispersion of 1, and need the whole penalty. A small unit shrinks both.
    scale = min(1.0, weight * max(hessian, dispersion))
    if spec.objective.name == "tweedie":  # Its labels are amounts in any unit, whereas counts are exact.
        scale = max(scale, weight * hessian)
    return 1.0 if 1 / _ORDINARY < scale < _ORDINARY else scale


def _curvature(shards: Shards, spec: FitSpec, sums: WeightSums) -> tuple[float, float]:
    """The mean hessian, and the dispersion: the mean squared gradient for a unit of hessian.

    They are taken at the base score. Under the identity link that may be far from the labels, where a robust
    loss is flat, so there they are taken at the labels themselves.
    """
    objective, base = spec.objective, None
    if objective.link != "identity" or objective.needs_queries:
        base = np.asarray(objective.base_score(sums.start), np.float64).reshape(objective.outputs)
    hessians, squares = shards.ask(SumDerivatives(spec, base))
    hessian, dispersion = hessians / sums.with_classes / objective.outputs, squares / hessians
    return (hessian, dispersion) if hessian > 0 and math.isfinite(hessian + dispersion) else (1.0, 1.0)
