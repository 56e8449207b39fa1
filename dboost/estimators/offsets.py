"""Predicting with an offset that comes apart from the features."""

from dataclasses import replace
from typing import Any

import numpy as np

from dboost.api.model import Model
from dboost.errors import ParameterError
from dboost.estimators.inputs import as_column
from dboost.model.values import Family
from dboost.storage.sources import Beside
from dboost.storage.sources.memory import dask_collections


def check_offset(model: Model, offset: Any) -> None:
    if (offset is None) != (model.ensemble.target.offset is None):
        raise ParameterError("Pass offset= here if fit was given one, and only then.")


def with_offset(model: Model, features: Any, offset: Any) -> tuple[Model, Any]:
    """Return a model and its data with the offset added. A Dask collection stays one, so predictions stay lazy."""
    check_offset(model, offset)
    ensemble, X = model.ensemble, dask_collections.unnamed(features)
    if (name := ensemble.target.offset) is None:
        return model, X if dask_collections.is_collection(X) else features
    offset = as_column(offset)
    if not dask_collections.is_collection(X):
        return model, Beside(features, {name: offset})
    if dask_collections.is_dask_frame(X):
        if not dask_collections.is_collection(offset):
            raise ParameterError("The offset for a Dask DataFrame must be a Dask Series with the same index.")
        return model, X.assign(**{name: offset})
    if dask_collections.is_collection(offset) and not dask_collections.is_dask_array(offset):
        raise ParameterError("The offset for a Dask array must be an array.")
    # An array's columns are named after the model's inputs, so the offset becomes the last of both.
    widened = replace(ensemble, inputs={**ensemble.inputs, name: Family.NUMBER})
    column = offset if dask_collections.is_collection(offset) else np.asarray(offset)
    return Model(widened), np.concatenate([X, column[:, None]], axis=1)
