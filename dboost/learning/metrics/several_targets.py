"""Metrics of several targets. All but the objective's own loss are plain means of each target's metric."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.metrics import means
from dboost.learning.metrics.base import Metric, MetricContext
from dboost.learning.metrics.curves import AveragePrecision, RocArea
from dboost.learning.metrics.decisions import F1, Precision, Recall
from dboost.learning.objectives.several_targets import EachTarget, rows_of_target
from dboost.learning.rows import Rows

_Maker = Callable[[str, MetricContext], Metric]


class MeanOverTargets:
    def __init__(self, make: _Maker, name: str, context: MetricContext) -> None:
        objective = context.objective
        assert isinstance(objective, EachTarget)
        self._metrics = [
            make(name, replace(context, objective=objective.single, typical_label=mean, target_means=()))
            for mean in context.target_means
        ]
        self.name, self.higher_is_better = name, self._metrics[0].higher_is_better

    def partial(self, rows: Rows) -> tuple[Any, ...]:
        return tuple(metric.partial(rows_of_target(rows, i)) for i, metric in enumerate(self._metrics))

    def finish(self, total: tuple[Any, ...]) -> float:
        scores = [metric.finish(own) for metric, own in zip(self._metrics, total, strict=True)]
        return math.fsum(score / len(scores) for score in scores)


class FiniteExplainedVariance(means.ExplainedVariance):
    """A constant target must not spoil the mean. As in scikit-learn, it gets 1 if it is predicted, and else 0."""

    def finish(self, total: tuple[ExactSum, ...]) -> float:
        return float(total[0] == ExactSum()) if math.isnan(score := super().finish(total)) else score


class SubsetAccuracy(means.MeanMetric):
    """The share of the rows whose labels are all predicted."""

    higher_is_better = True

    def each(self, rows: Rows) -> Array:
        return np.asarray(np.where(rows.scores > 0, rows.targets, 1 - rows.targets).cumprod(axis=0)[-1])


def makers_for(objective: EachTarget) -> dict[str, _Maker]:
    averaged: dict[str, _Maker] = {objective.name: means.OwnLoss}
    whole: dict[str, _Maker] = {}
    if objective.single.classifies:
        averaged |= {
            "accuracy": means.Accuracy,
            "precision": Precision,
            "recall": Recall,
            "f1": F1,
            "brier": means.Brier,
        }
        whole = {"subset_accuracy": SubsetAccuracy, "auc": RocArea, "average_precision": AveragePrecision}
    else:
        averaged |= {
            "rmse": means.RootSquaredError,
            "mae": means.MeanAbsoluteError,
            "r2": FiniteExplainedVariance,
            "wape": means.WeightedPercentageError,
        }
    over_targets = {name: partial(MeanOverTargets, make) for name, make in averaged.items()}
    return {objective.metrics[0]: means.OwnLoss, **over_targets, **whole}
