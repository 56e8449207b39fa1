"""Converting a classifier's labels for `train`, and converting its classes back."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.model.values import numbers_of
from dboost.storage.sources.memory.dask_collections import is_collection, is_dask_array
from dboost.storage.sources.memory.frames import is_instance
from dboost.storage.sources.memory.plain_types import as_one_column


def as_categories(y: Any) -> Any:
    """Mark labels as classes, so that `train` counts them and chooses between binary and multiclass."""
    if is_dask_array(y):
        return y.map_blocks(_encode, meta=y._meta)
    return y.astype("category") if is_collection(y) else _encode(y)


def _encode(labels: Any) -> pa.Array:
    try:
        encoded = pa.chunked_array(_chunks(labels)).dictionary_encode().combine_chunks()
    except (pa.ArrowException, TypeError) as error:
        raise DataError(f"Unknown label type: y must hold numbers, booleans or text. {error}") from None
    if pa.types.is_floating(encoded.type.value_type) and (np.modf(numbers_of(encoded.dictionary))[0]).any():
        raise DataError("Unknown label type: y is continuous. Use DBoostRegressor, or pass classes.")
    return encoded


def _chunks(labels: Any) -> list[pa.Array]:
    values = pa.array(as_one_column(labels), from_pandas=True)
    return list(getattr(values, "chunks", [values]))


def are_spans(labels: Array) -> bool:
    """Return whether some labels are pandas' intervals or periods, which a model knows as text or numbers."""
    objects = labels if labels.dtype == object else ()
    return any(is_instance("pandas", kind, label) for label in objects for kind in ("Interval", "Period"))


def in_dtype_of(y: Any, classes: Array) -> Array:
    """Give the classes the dtype of `y`. If NumPy lacks it, as it does pandas' text, they stay as they are."""
    if not is_collection(y) and y.dtype.kind == "O" and "pandas" in sys.modules:
        labels = np.asarray(sys.modules["pandas"].unique(y), object)
        if are_spans(labels):
            by_class = {getattr(label, "ordinal", str(label)): label for label in labels}
            return np.array([by_class[known] for known in classes.tolist()], object)
    dtype = y.dtype.categories.dtype if getattr(y.dtype, "categories", None) is not None else y.dtype
    dtype = getattr(dtype, "numpy_dtype", dtype)
    # Dask guesses the type of categories that it has not seen.
    is_guess = is_collection(y) and y.dtype.name == "category" and not y.cat.known
    return classes.astype(dtype) if isinstance(dtype, np.dtype) and not is_guess else classes
