"""Reading many number columns of a batch at once, so that a wide table needs no Python loop over its columns."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.values import numbers_of

_BLOCK_COLUMNS, _BLOCK_CELLS = 64, 2**19
_LONG_ROWS = 2**14


class Block(NamedTuple):
    columns: Array
    """The number that the reader was given for each of the block's columns."""
    rows: slice
    matrix: Array
    """The values that `numbers_of` gives, in the shape (columns, rows). They may be float32 if that is exact."""


class _Group(NamedTuple):
    """Some columns of one type, with their numbers and their positions in a batch."""

    columns: Array
    positions: list[int]
    is_plain: bool


class NumberBlocks:
    """Cuts batches into blocks of floats. `names` has each wanted column by a number. Threads can share one."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names = names
        self._latest: tuple[pa.Schema, list[_Group]] | None = None

    def __reduce__(self) -> tuple[type, tuple[Mapping[int, str]]]:
        return NumberBlocks, (self._names,)

    def dtype_of(self, batch: pa.RecordBatch) -> type:
        """Return the narrowest type of float that holds all of a batch's blocks."""
        types = [batch.schema.field(group.positions[0]).type for group in self._groups_of(batch)]
        return np.float32 if all(arrow_type == pa.float32() for arrow_type in types) else np.float64

    def of(self, batch: pa.RecordBatch) -> Iterator[Block]:
        for columns, positions, is_plain in self._groups_of(batch):
            chosen, step = batch.select(positions), _BLOCK_CELLS // len(positions)
            for start in range(0, batch.num_rows, step):
                yield Block(
                    columns, slice(start, start + step), _matrix_of(chosen.slice(start, step), is_plain)
                )

    def _groups_of(self, batch: pa.RecordBatch) -> list[_Group]:
        latest = self._latest
        if latest is None or not batch.schema.equals(latest[0]):
            latest = self._latest = batch.schema, self._group(batch.schema)
        return latest[1]

    def _group(self, schema: pa.Schema) -> list[_Group]:
        """Group the columns by type, because Arrow would convert mixed types to one that may not hold them."""
        position_of = {name: position for position, name in enumerate(schema.names)}
        positions = np.array([position_of[name] for name in self._names.values()], np.int64)
        types, columns, groups = schema.types, np.array(list(self._names), np.int64), []
        type_ids = np.array([arrow_type.id for arrow_type in types], np.int64)[positions]
        for type_id in set(type_ids.tolist()):
            alike = np.flatnonzero(type_ids == type_id)
            is_plain = _is_plain(types[positions[alike[0]]])
            for start in range(0, len(alike), _BLOCK_COLUMNS):
                some = alike[start : start + _BLOCK_COLUMNS]
                groups.append(_Group(columns[some], positions[some].tolist(), is_plain))
        return groups


def _is_plain(arrow_type: pa.DataType) -> bool:
    return pa.types.is_integer(arrow_type) or arrow_type in (pa.float32(), pa.float64())


def _matrix_of(batch: pa.RecordBatch, is_plain: bool) -> Array:
    # Arrow fills in nulls one value at a time, so long columns that have some are converted faster by NumPy.
    is_long = batch.num_rows >= _LONG_ROWS
    if is_plain and not (is_long and sum([array.null_count for array in batch.columns])):
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False)).T
    dtype = np.float32 if batch.column(0).type == pa.float32() else np.float64
    matrix = np.empty((batch.num_columns, batch.num_rows), dtype)
    for array, out in zip(batch.columns, matrix, strict=True):
        numbers_of(array, out)
    return matrix
