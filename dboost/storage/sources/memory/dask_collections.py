"""Recognising Dask collections, without importing the packages that define them."""

from typing import Any

from dboost.storage.sources.memory.frames import NamedArray, NamedColumn, is_instance


def is_dask_array(data: object) -> bool:
    return is_instance("dask.array", "Array", data)


def is_dask_frame(data: object) -> bool:
    return is_instance("dask.dataframe", "DataFrame", data)


def is_collection(data: object) -> bool:
    return is_dask_array(data) or is_dask_frame(data) or is_instance("dask.dataframe", "Series", data)


def unnamed(data: object) -> Any:
    """Return the values that a `NamedArray` or `NamedColumn` wraps. Other data is returned as it is."""
    return data.array if isinstance(data, NamedArray | NamedColumn) else data


def is_lazy(data: object) -> bool:
    return is_collection(unnamed(data))


def with_whole_rows(array: Any) -> Any:
    """Return the same Dask array, with chunks that split no row."""
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array
