"""The scores that validation and `evaluate` report, by name."""

from collections.abc import Callable, Sequence
from typing import Any

from dboost.errors import ParameterError, suggestion
from dboost.learning.metrics.base import Metric, Setting
from dboost.learning.metrics.curves import AveragePrecision, RocArea
from dboost.learning.metrics.means import (
    AbsoluteError,
    Accuracy,
    ExplainedVariance,
    OwnLoss,
    RootSquaredError,
)

Maker = Callable[[str, Setting], Metric]

_FOR_VALUES: dict[str, Maker] = {"rmse": RootSquaredError, "mae": AbsoluteError, "r2": ExplainedVariance}
_FOR_CLASSES: dict[str, Maker] = {"accuracy": Accuracy, "auc": RocArea, "average_precision": AveragePrecision}


def make_metrics(wanted: Sequence[Any], setting: Setting) -> tuple[Metric, ...]:
    """Turn names into metrics, and pass the user's objects through. Nothing wanted means the defaults."""
    objective = setting.objective
    makers: dict[str, Maker] = {objective.metrics[0]: OwnLoss}
    makers |= _FOR_CLASSES if objective.classifies else _FOR_VALUES
    for name in wanted:
        if isinstance(name, str) and name not in makers:
            raise ParameterError(
                f"The {objective.name} objective has no metric {name!r}; it has {', '.join(makers)}."
                + suggestion(name, makers)
            )
    return tuple(
        makers[metric](metric, setting) if isinstance(metric, str) else metric
        for metric in wanted or objective.metrics
    )
