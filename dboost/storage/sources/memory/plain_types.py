"""Columns of NumPy and pandas that Arrow does not take as they are: big-endian ones, periods and intervals."""

import sys
from typing import Any

import numpy as np


def with_plain_types(values: Any) -> Any:
    """Return a column in a form that Arrow converts. A column of intervals becomes a struct of their ends."""
    if isinstance(dtype := values.dtype, np.dtype) and dtype.isnative and dtype.kind != "O":
        return values
    return _with_plain_categories(_with_ordinals(_with_dtype_of_objects(_in_native_order(values))))


def as_one_column(values: Any) -> Any:
    """Do the same for values that must stay one column, such as labels. Intervals then become categories."""
    values = _with_dtype_of_objects(values)
    return with_plain_types(values.astype("category") if _has_dtype(values, "IntervalDtype") else values)


def _has_dtype(values: Any, name: str) -> bool:
    return isinstance(values.dtype, getattr(sys.modules.get("pandas"), name, ()))


def _in_native_order(values: Any) -> Any:
    is_swapped = isinstance(dtype := values.dtype, np.dtype) and not dtype.isnative
    return values.astype(dtype.newbyteorder("=")) if is_swapped else values


def _with_dtype_of_objects(values: Any) -> Any:
    """Give objects that are all periods, or all intervals, the dtype that pandas has for them."""
    pandas = sys.modules.get("pandas")
    if pandas is None or values.dtype != object or isinstance(values, np.ma.MaskedArray):
        return values
    is_text = isinstance(next(iter(values), ""), str)  # The usual case then needs no look at every value.
    if is_text or pandas.api.types.infer_dtype(values[pandas.notna(values)]) not in ("period", "interval"):
        return values
    return pandas.Series(list(values))


def _with_ordinals(values: Any) -> Any:
    """Replace periods by their numbers, which count them from 1970."""
    if not _has_dtype(values, "PeriodDtype"):
        return values
    pandas = sys.modules["pandas"]
    periods = pandas.PeriodIndex(values)
    return pandas.arrays.IntegerArray(periods.asi8, periods.isna())


def _with_plain_categories(values: Any) -> Any:
    """Name the categories that are intervals, such as those of `pandas.cut`, as they print, and number periods."""
    if not _has_dtype(values, "CategoricalDtype"):
        return values
    pandas, categories = sys.modules["pandas"], values.dtype.categories
    if isinstance(categories, pandas.PeriodIndex):
        return pandas.Categorical(values).rename_categories(categories.asi8)
    may_hold_intervals = categories.inferred_type.startswith(("interval", "mixed"))
    if may_hold_intervals and any(isinstance(x, pandas.Interval) for x in categories):
        named = [str(x) if isinstance(x, pandas.Interval) else x for x in categories]
        return pandas.Categorical(values).rename_categories(named)
    return values
