"""The scores that validation and `evaluate` report, by name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from dboost.errors import ParameterError, suggestion
from dboost.learning.metrics import means
from dboost.learning.metrics.base import Metric, MetricContext
from dboost.learning.metrics.concordance import Concordance
from dboost.learning.metrics.curves import AveragePrecision, RocArea
from dboost.learning.metrics.decisions import F1, Precision, Recall
from dboost.learning.metrics.several_targets import makers_for
from dboost.learning.objectives.base import Objective
from dboost.learning.objectives.several_targets import EachTarget

Maker = Callable[[str, MetricContext], Metric]

_FOR_VALUES: dict[str, Maker] = {
    "rmse": means.RootSquaredError,
    "mae": means.MeanAbsoluteError,
    "r2": means.ExplainedVariance,
    "wape": means.WeightedPercentageError,
}
_FOR_CLASSES: dict[str, Maker] = {
    "log_loss": means.LogLoss,
    "accuracy": means.Accuracy,
    "auc": RocArea,
    "average_precision": AveragePrecision,
    "precision": Precision,
    "recall": Recall,
    "f1": F1,
    "brier": means.Brier,
}
_FOR_QUERIES: dict[str, Maker] = dict.fromkeys(["ndcg", "ndcg@K", "map", "map@K"], means.RankingMetric)


def _makers(objective: Objective) -> dict[str, Maker]:
    if objective.needs_event:
        return {objective.name: means.OwnLoss, "concordance": Concordance}
    if objective.needs_queries:
        return (
            _FOR_QUERIES
            if objective.name == "lambdarank"
            else {objective.name: means.OwnLoss, **_FOR_QUERIES}
        )
    if isinstance(objective, EachTarget):
        return makers_for(objective)
    others = _FOR_CLASSES if objective.classifies else _FOR_VALUES if objective.outputs == 1 else {}
    if objective.name == "quantile":
        others = {**others, "coverage": means.Coverage}
    return {objective.name: means.OwnLoss, **others, objective.metrics[0]: means.OwnLoss}


def _checked(metric: Metric) -> Metric:
    members = ("name", "higher_is_better", "partial", "finish")
    if isinstance(metric, type) or not all(hasattr(metric, member) for member in members):
        raise ParameterError(f"A metric of your own must be an instance that has {', '.join(members)}.")
    return metric


def make_metrics(wanted: Sequence[Any], context: MetricContext) -> tuple[Metric, ...]:
    """Turn names into metrics, and pass the user's objects through. Nothing wanted means the defaults."""
    objective, makers = context.objective, _makers(context.objective)

    def make(name: str) -> Metric:
        if name.endswith("@K") or (generic := re.sub(r"@[1-9][0-9]{0,8}$", "@K", name)) not in makers:
            raise ParameterError(
                f"The {objective.name} objective has no metric {name!r}; it has {', '.join(makers)}."
                + suggestion(name, makers)
            )
        return makers[generic](name, context)

    return tuple(make(x) if isinstance(x, str) else _checked(x) for x in wanted or objective.metrics)
