"""Gradient-boosted trees on data larger than memory."""

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dboost.errors import (
    ClusterError,
    DataError,
    DBoostError,
    DeviceError,
    ModelError,
    ParameterError,
    StorageError,
)
from dboost.version import __version__

if TYPE_CHECKING:
    from dboost import mlflow as mlflow
    from dboost.api.cross_validation import CrossValidation, cv
    from dboost.api.inspection import Inspection, inspect
    from dboost.api.model import Model, load
    from dboost.api.prepared import Prepared, prepare
    from dboost.api.report import report
    from dboost.api.streamed_prediction import evaluate, predict
    from dboost.api.training import train
    from dboost.api.tuning import Tuning, tune
    from dboost.estimators.classifier import DBoostClassifier
    from dboost.estimators.ranker import DBoostRanker
    from dboost.estimators.regressor import DBoostRegressor
    from dboost.learning.merging import ExactSum
    from dboost.learning.objectives.base import Objective

__all__ = [
    "ClusterError",
    "CrossValidation",
    "DBoostError",
    "DataError",
    "DeviceError",
    "ExactSum",
    "Inspection",
    "Model",
    "ModelError",
    "Objective",
    "ParameterError",
    "Prepared",
    "StorageError",
    "Tuning",
    "__version__",
    "cv",
    "evaluate",
    "inspect",
    "load",
    "predict",
    "prepare",
    "report",
    "train",
    "tune",
]

# `import *` and `help` load every name that is listed, and these need an extra.
with suppress(ImportError):
    if find_spec("sklearn"):
        __all__ += ["DBoostClassifier", "DBoostRanker", "DBoostRegressor"]

# These load on first use, so that `dboost --help` does not wait for Numba.
_HOMES = {
    name: module
    for module, names in {
        "api.cross_validation": "CrossValidation cv",
        "api.inspection": "Inspection inspect",
        "api.model": "Model load",
        "api.prepared": "Prepared prepare",
        "api.report": "report",
        "api.streamed_prediction": "evaluate predict",
        "api.training": "train",
        "api.tuning": "Tuning tune",
        "estimators.classifier": "DBoostClassifier",
        "estimators.ranker": "DBoostRanker",
        "estimators.regressor": "DBoostRegressor",
        "learning.merging": "ExactSum",
        "learning.objectives.base": "Objective",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> Any:
    if name == "mlflow":
        return import_module("dboost.mlflow")
    if name not in _HOMES:
        raise AttributeError(f"module 'dboost' has no attribute {name!r}")
    return getattr(import_module(f"dboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
