"""From scikit-learn's X and y to data that `train` and `Model` take. Nothing here computes a collection."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from dboost.errors import DataError, ParameterError
from dboost.estimators.targets import target_columns, target_names
from dboost.storage.sources import Beside, NamedArray, formats
from dboost.storage.sources.memory.dask_collections import is_collection, is_dask_array, is_dask_frame
from dboost.storage.sources.memory.frames import is_instance

# The brackets keep these apart from the names of features.
ROLE_COLUMNS = {
    "target": "<y>",
    "weight": "<sample_weight>",
    "offset": "<offset>",
    "group": "<group>",
    "event": "<event>",
}

SideColumns = Mapping[str, Any]
"""The label, weight, offset, group and event of the rows, by role. A role that is not given has None."""


class CellTypeError(DataError, TypeError):
    """The TypeError that scikit-learn expects for an array of the wrong objects."""


def is_frame(X: Any) -> bool:
    return is_dask_frame(X) or any(is_instance(module, "DataFrame", X) for module in ("pandas", "polars"))


def as_features(X: Any) -> Any:
    """Check X, and return it as a frame or as a 2-D array of the type that it came in."""
    if is_collection(X) and (X.ndim != 2 or math.isnan(X.shape[1])):
        raise DataError("X must have rows, and a known number of columns.")
    if is_frame(X) or is_collection(X) or isinstance(X, np.ma.MaskedArray):
        return X
    if not hasattr(type(X), "__array__") and any(known.recognises(X) for known in formats.STREAMS):
        raise DataError(
            "X cannot be a query or a stream, whose rows an estimator would have to match with y. "
            "Pass it to dboost.train with the target as one of its columns, or collect it first."
        )
    array = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False, input_name="X")
    if array.dtype.kind == "O" and dict in map(type, array.flat):
        raise CellTypeError("The X argument must be made of strings and numbers, but it holds a dict.")
    # NumPy turns a list's numbers into text if there is any text beside them.
    return np.array(X, object) if isinstance(X, list | tuple) and array.dtype.kind == "U" else array


def outline(X: Any) -> Any:
    """Return something with the columns of X that scikit-learn can inspect without computing a collection."""
    if is_dask_frame(X):
        return X._meta
    return np.empty((0, X.shape[1])) if is_dask_array(X) else X


def column_names(X: Any) -> list[str]:
    return [str(name) for name in X.columns] if is_frame(X) else [f"x{i}" for i in range(X.shape[1])]


def with_names(X: Any, names: Sequence[str]) -> Any:
    """Give the columns these names by position, which is how scikit-learn matches columns."""
    if not is_frame(X):
        return NamedArray(X, names)
    if column_names(X) == names:
        return X
    renames = dict(zip(X.columns, names, strict=True))
    return X.rename(renames) if is_instance("polars", "DataFrame", X) else X.rename(columns=renames)


def as_column(values: Any) -> Any:
    if is_collection(values):
        if values.ndim == 2 and values.shape[1] == 1:
            return values[:, 0] if is_dask_array(values) else values[values.columns[0]]
        return values
    return values if is_instance("pandas", "Series", values) else column_or_1d(values, warn=True)


def role_keywords(sides: SideColumns) -> dict[str, Any]:
    named = {role: ROLE_COLUMNS[role] for role, values in sides.items() if values is not None}
    return {**named, "target": target_names(sides["target"]) or ROLE_COLUMNS["target"]}


def beside(features: Any, sides: SideColumns) -> Beside:
    extra: dict[str, Any] = {}
    for role, name in role_keywords(sides).items():
        extra |= {name: as_column(sides[role])} if isinstance(name, str) else target_columns(sides[role])
    return Beside(features, extra)


def validation_sets(eval_set: Any, sides: SideColumns) -> dict[str, tuple[Any, SideColumns]]:
    """Return each set's X and side columns by its name in the history. `sides` has lists if `eval_set` is one."""
    if eval_set is None:
        return {}
    if isinstance(eval_set, tuple) and not all(isinstance(entry, tuple) for entry in eval_set):
        eval_set, sides = [eval_set], {role: [values] for role, values in sides.items() if values is not None}
    if not isinstance(eval_set, list | tuple) or not all(_has_length(entry, 2) for entry in eval_set):
        raise ParameterError("eval_set must be a tuple (X, y), or a list of such.")
    lists = {role: values for role, values in sides.items() if values is not None}
    for role, values in lists.items():
        if not _has_length(values, len(eval_set)):
            raise ParameterError(f"The {role}s of eval_set must be a list with one entry for each set.")
    return {
        f"valid_{index}" if index else "valid": (X, {"target": y} | {r: v[index] for r, v in lists.items()})
        for index, (X, y) in enumerate(eval_set)
    }


def _has_length(items: Any, length: int) -> bool:
    return isinstance(items, list | tuple) and len(items) == length
