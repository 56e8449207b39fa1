"""Predictions for a Dask collection, as another Dask collection."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dboost.api.selection import Selection
from dboost.errors import DataError, ParameterError
from dboost.kernels.jit import Array
from dboost.storage.sources import NamedArray, open_source
from dboost.storage.sources.memory.dask_collections import is_dask_array, with_whole_rows
from dboost.training.protocol.source import ReadLimits

Predict = Callable[[Any], Array]


def predict_lazily(
    data: Any, features: int, names: Any, predict: Predict, check: Callable[[Any], object]
) -> Any:
    """Map `predict` over the partitions. `names` are its result's columns, and `check` raises for bad features."""
    from dask.delayed import delayed

    if data.ndim != 2:
        raise DataError(f"Predicting takes rows of features, but this collection is {data.ndim}-dimensional.")
    sample = _array_sample(data, features) if is_dask_array(data) else _frame_sample(data)
    check(sample)
    # As a task of its own, the model is in the graph once, however many partitions there are.
    shared = delayed(predict, name=f"dboost-model-{uuid.uuid4().hex}", traverse=False)
    if is_dask_array(data):
        return _map_array(with_whole_rows(data), shared, predict(sample[:0]))
    meta = _predict_frame(data._meta, predict, names)
    return data.map_partitions(_predict_frame, shared, names, meta=meta, enforce_metadata=False)


def filter_lazily(data: Any, features: Sequence[str], selection: Selection) -> Any:
    """Return a collection of the rows that pass `where`. The columns of an array are the features."""
    if selection.version is not None:
        raise ParameterError("version needs a Delta or Iceberg table, and a Dask collection is neither.")
    if selection.where is None or data.ndim != 2:
        return data
    if not is_dask_array(data):
        selection.where.on(open_source(_frame_sample(data)))
        return data.map_partitions(partial(_passing_rows, selection.where, None), meta=data._meta)
    selection.where.on(open_source(NamedArray(_array_sample(data, len(features)), features)))
    array, keep = with_whole_rows(data), partial(_passing_rows, selection.where, features)
    return array.map_blocks(
        keep, chunks=((math.nan,) * array.numblocks[0], array.chunks[1]), meta=array._meta
    )


def _passing_rows(where: Any, names: Sequence[str] | None, partition: Any) -> Any:
    if not partition.shape[0]:
        return partition
    condition = where.on(source := open_source(partition if names is None else NamedArray(partition, names)))
    return partition[
        np.concatenate([condition.passes(x) for x in source.read(condition.names, ReadLimits())])
    ]


def _array_sample(array: Any, features: int) -> Array:
    shape = 1, features if math.isnan(array.shape[1]) else array.shape[1]
    return np.full(shape, None) if array.dtype.kind == "O" else np.zeros(shape, array.dtype)


def _frame_sample(frame: Any) -> Any:
    """Make rows of the declared types. A column whose values Dask cannot foresee is missing, and so passes."""
    sample = frame._meta_nonempty.copy()
    for name, dtype in frame.dtypes.items():
        if dtype.name == "object" or (dtype.name == "category" and not frame[name].cat.known):
            sample[name] = None
    return sample


def _map_array(array: Any, shared: Any, meta: Array) -> Any:
    chunks = array.chunks[0], *((width,) for width in meta.shape[1:])
    dropped, added = [1] * (meta.ndim == 1), [2] if meta.ndim == 3 else None
    return array.map_blocks(
        _predict_block, shared, chunks=chunks, drop_axis=dropped, new_axis=added, meta=meta, dtype=meta.dtype
    )


def _predict_block(block: Array, predict: Predict) -> Array:
    return predict(block)


def _predict_frame(partition: Any, predict: Predict, names: Any) -> Any:
    import pandas as pd

    values = predict(partition)
    if values.ndim == 1:
        return pd.Series(values, partition.index, values.dtype, name="prediction")
    return pd.DataFrame(values.reshape(len(values), math.prod(values.shape[1:])), partition.index, names)
