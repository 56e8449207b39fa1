"""Gradient-boosted trees on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dboost.errors import ClusterError, DataError, DBoostError, ModelError, ParameterError, StorageError
from dboost.version import __version__

if TYPE_CHECKING:
    from dboost.api.model import Model, load
    from dboost.api.scoring import evaluate, predict
    from dboost.api.training import train

__all__ = [
    "ClusterError",
    "DBoostError",
    "DataError",
    "Model",
    "ModelError",
    "ParameterError",
    "StorageError",
    "__version__",
    "evaluate",
    "load",
    "predict",
    "train",
]

# These load on first use, so that `dboost --help` does not wait for Numba.
_HOMES = {
    "Model": "api.model",
    "load": "api.model",
    "evaluate": "api.scoring",
    "predict": "api.scoring",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dboost' has no attribute {name!r}")
    return getattr(import_module(f"dboost.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
