"""A `y` that has a column for each of several targets."""

from typing import Any

import numpy as np

from dboost.storage.sources import NamedArray
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.storage.sources.memory.frames import is_instance
from dboost.storage.sources.memory.sparse import is_sparse


def target_names(y: Any) -> list[str]:
    """Name the columns of `y` by their positions, if it has several. Otherwise the list is empty."""
    is_nested = isinstance(y, list | tuple) and len(y) > 0
    shape = (len(y), *np.shape(y[0])) if is_nested else getattr(y, "shape", ())
    return [f"<y{index}>" for index in range(shape[1])] if len(shape) == 2 and shape[1] > 1 else []


def target_columns(y: Any) -> dict[str, Any]:
    """Return several targets as `Beside` takes them. A frame's columns stay apart, since their types may differ."""
    names = target_names(y)
    if hasattr(y, "iloc"):
        return {name: y.iloc[:, index] for index, name in enumerate(names)}
    if is_instance("polars", "DataFrame", y):
        return {name: column.to_arrow() for name, column in zip(names, y, strict=True)}
    if is_sparse(y):
        y = y.toarray()
    elif not is_collection(y) and not np.ma.isMaskedArray(y):
        y = np.asarray(y)
    return {names[0]: NamedArray(y, names)}


def label_dtype(columns: list[Any]) -> np.dtype[Any]:
    """Return the NumPy type that all of these columns of labels have, or else int64."""
    dtypes = {getattr(x.array if isinstance(x, NamedArray) else x, "dtype", None) for x in columns}
    dtype = dtypes.pop()
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not dtypes:
        return dtype
    return np.dtype(np.int64)
