"""Taking apart columns of equal-length lists, and of Spark's vectors."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from dboost.model.values import to_numpy
from dboost.storage.sources.core.buffers import from_numpy, matrix_columns
from dboost.storage.sources.core.column_types import convert, flat_type

_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_VECTOR_FIELDS = ("type", "size", "indices", "values")


class BadListError(Exception):
    """One row of a batch does not hold a list of the column's length."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def element_type(stored: pa.DataType) -> pa.DataType | None:
    """Return the type of the elements, or None if this is neither a list nor a vector."""
    if _is_vector(stored):
        return pa.float64()
    return stored.value_type if isinstance(stored, _LIST_TYPES) and not types.is_map(stored) else None


def first_length(arrays: Iterable[pa.Array]) -> int:
    """Return the length of the first list that has any elements, or 0."""
    for array in arrays:
        lengths = _lengths(array)[to_numpy(array.is_valid())]
        if lengths.any():
            return int(lengths[lengths > 0][0])
    return 0


def split_lists(array: pa.Array, length: int, elements: Sequence[int]) -> list[pa.Array]:
    """Return one array for each of these positions. A null list is null in all of them."""
    present = to_numpy(array.is_valid())
    lengths = _lengths(array)
    if (wrong := np.flatnonzero(present & (lengths != length))).size:
        raise BadListError(int(wrong[0]), f"has {lengths[wrong[0]]} elements where the first has {length}")
    if _is_vector(array.type):
        columns = matrix_columns(_expand_vectors(array, present, length), elements)
        return _spread(columns, np.arange(len(array)), present)
    # The elements are converted first, because Arrow cannot pick them out of every stored type.
    columns = _split_values(convert(array.flatten(), flat_type(array.type.value_type)), length, elements)
    return _spread(columns, np.cumsum(present) - 1, present)


def _is_vector(stored: pa.DataType) -> bool:
    return bool(types.is_struct(stored)) and {field.name for field in stored} == set(_VECTOR_FIELDS)


def _vector_fields(array: pa.Array) -> list[pa.Array]:
    return [pc.struct_field(array, name) for name in _VECTOR_FIELDS]


def _counts(lists: pa.Array) -> NDArray[Any]:
    return np.where(to_numpy(lists.is_valid()), to_numpy(pc.list_value_length(lists)), 0)


def _lengths(array: pa.Array) -> NDArray[Any]:
    if not _is_vector(array.type):
        return _counts(array)
    kind, size, _, values = _vector_fields(array)
    return np.where(to_numpy(kind) == 0, to_numpy(size), _counts(values))


def _split_values(values: pa.Array, length: int, elements: Sequence[int]) -> list[pa.Array]:
    if not values.null_count and (types.is_integer(values.type) or types.is_floating(values.type)):
        return matrix_columns(to_numpy(values).reshape(-1, length), elements)
    return [values.take(from_numpy(np.arange(element, len(values), length))) for element in elements]


def _spread(columns: list[pa.Array], positions: NDArray[Any], present: NDArray[Any]) -> list[pa.Array]:
    """Take each present row from its position in the columns, and make the others null."""
    if present.all():
        return columns
    indices = pc.if_else(from_numpy(present), from_numpy(positions), pa.nulls(len(present), pa.int64()))
    return [column.take(indices) for column in columns]


def _expand_vectors(array: pa.Array, present: NDArray[Any], length: int) -> NDArray[Any]:
    """Return shape (rows, length). What a sparse row leaves out is 0."""
    kind, _, indices, values = _vector_fields(array)
    sparse = present & (to_numpy(kind) == 0)
    counts = _counts(values)
    if (wrong := np.flatnonzero(sparse & (_counts(indices) != counts))).size:
        raise BadListError(int(wrong[0]), "has unequal numbers of indices and values")
    numbers = to_numpy(values.flatten().cast(pa.float64()))
    from_sparse = np.repeat(sparse, counts)
    rows = np.repeat(np.flatnonzero(sparse), counts[sparse])
    positions = to_numpy(indices.filter(from_numpy(sparse)).flatten())
    if (wrong := np.flatnonzero((positions < 0) | (positions >= length))).size:
        raise BadListError(int(rows[wrong[0]]), f"has the index {positions[wrong[0]]} but {length} elements")
    matrix = np.zeros((len(array), length))
    matrix[present & ~sparse] = numbers[~from_sparse].reshape(-1, length)
    matrix[rows, positions] = numbers[from_sparse]
    return matrix
