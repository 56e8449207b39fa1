"""An MLflow flavour, which `mlflow models serve` and `mlflow.pyfunc.load_model` also run.

A saved model holds the model file and a copy of dboost's code, because no package index has dboost.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dboost.api.model import Model, load
from dboost.errors import DBoostError, ModelError, ParameterError, check_choice, import_extra
from dboost.version import __version__

FLAVOR_NAME = "dboost"
_MODEL_FILE = "model.json"
_METHODS = ("predict", "predict_proba", "predict_raw", "contributions")
_NEEDED_TO_PREDICT = ("fsspec", "numba", "numpy", "pandas", "psutil", "pyarrow")


def _mlflow() -> Any:
    return import_extra("mlflow", "mlflow", "This saves or loads an MLflow model", DBoostError)


def save_model(
    model: Model,
    path: str | os.PathLike[str],
    *,
    signature: Any = None,
    input_example: Any = None,
    extra_pip_requirements: Sequence[str] = (),
    metadata: Mapping[str, Any] | None = None,
    mlflow_model: Any = None,
) -> None:
    """Write an MLflow model into a new folder. `model` may also be a fitted estimator."""
    mlflow = _mlflow()
    if not isinstance(model := getattr(model, "model_", model), Model):
        raise ParameterError(
            f"model must be a dboost.Model or a fitted estimator, not a {type(model).__name__}."
        )
    described = mlflow_model or mlflow.models.Model()
    # MLflow's general writer adds the code, the environment, the example and the pyfunc flavour.
    with TemporaryDirectory() as scratch:
        model.save(file := Path(scratch, _MODEL_FILE))
        described.add_flavor(FLAVOR_NAME, dboost_version=__version__, data=f"data/{_MODEL_FILE}")
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__name__,
            data_path=str(file),
            code_paths=[str(Path(__file__).parent)],
            mlflow_model=described,
            signature=_signature(model) if signature is None else signature,
            input_example=input_example,
            pip_requirements=[*get_default_pip_requirements(), *extra_pip_requirements],
            metadata=metadata,
        )


def log_model(
    model: Model, artifact_path: str | None = None, *, name: str | None = None, **keywords: Any
) -> Any:
    """Log a model to the current run, and return MLflow's `ModelInfo`.

    The keywords are those of `save_model`, and MLflow's own such as `registered_model_name`.
    """
    return _mlflow().models.Model.log(
        artifact_path, sys.modules[__name__], name=name, model=model, **keywords
    )


def load_model(model_uri: str | os.PathLike[str], dst_path: str | None = None) -> Model:
    """Return the `Model` at a path, or at a URI such as ``models:/name/1``. No stored code is run."""
    mlflow = _mlflow()
    folder = mlflow.artifacts.download_artifacts(os.fspath(model_uri), dst_path=dst_path)
    if FLAVOR_NAME not in mlflow.models.Model.load(folder).flavors:
        raise ModelError("This MLflow model does not have the flavour dboost.")
    return load(Path(folder, "data", _MODEL_FILE))


def get_default_pip_requirements() -> list[str]:
    return [f"{name}=={version(name)}" for name in _NEEDED_TO_PREDICT]


def _signature(model: Model) -> Any:
    """Name the columns, and leave their types for dboost to check.

    MLflow's own types would refuse an int64 or a boolean for a number, a category for text, and any time zone.
    """
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType

    offset = model.ensemble.target.offset
    columns = dict.fromkeys([*model.feature_names, *([] if offset is None else [offset])])
    # An element such as "size.width" may come under its own name, or inside its list or struct.
    parents = {name: parent for name in columns if (parent := re.split(r"[.\[]", name)[0]) and parent != name}
    is_required = dict.fromkeys(parents.values(), False) | {name: name not in parents for name in columns}
    no_rows = model.predict([])
    return ModelSignature(
        Schema([ColSpec(AnyType(), name, required) for name, required in is_required.items()]),
        Schema([TensorSpec(no_rows.dtype, (-1, *no_rows.shape[1:]))]),
        ParamSchema([ParamSpec("method", "string", _METHODS[0])]),
    )


class _Served:
    def __init__(self, model: Model) -> None:
        self._model = model

    def get_raw_model(self) -> Model:
        return self._model

    def predict(self, data: Any, params: Mapping[str, Any] | None = None) -> Any:
        """A frame that MLflow has made from JSON has its dates as text, which mappings may have."""
        check_choice("method", method := (params or {}).get("method", _METHODS[0]), _METHODS)
        return getattr(self._model, method)(data.to_dict("records") if hasattr(data, "columns") else data)


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this by its name."""
    return _Served(load(path))
