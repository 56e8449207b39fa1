"""Tables that are already in memory: Arrow, pandas, Polars and NumPy."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dboost.errors import DataError
from dboost.storage.sources.core import flat_schema
from dboost.storage.sources.core.batches import Batches, stored_bytes
from dboost.storage.sources.core.buffers import arrow_type, from_numpy, matrix_columns
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema
from dboost.storage.sources.core.flattener import leaves_of
from dboost.storage.sources.core.pieces import ObjectFormat, Part, Piece
from dboost.storage.sources.memory.plain_types import as_one_column, with_plain_types
from dboost.training.protocol.source import ReadLimits

_ARRAY_NAME = "the NumPy array"


@dataclass(frozen=True, eq=False)
class TablePiece(Piece):
    name: str
    table: pa.Table
    first_row: int = 0

    @property
    def pickled_bytes(self) -> int:
        return stored_bytes(self.table)

    def narrow(self, start: int, stop: int) -> "TablePiece":
        return replace(self, table=self.table.slice(start - self.first_row, stop - start), first_row=start)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        table = self.table.select(list(dict.fromkeys(path[0] for path in paths)))
        batches = table.slice(start - self.first_row, stop - start).to_reader(limits.batch_rows)
        return (batch for batch in batches if batch.num_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow pickles a slice with all the buffers that it is a view of.
        columns = [_compact(column) for column in self.table.columns]
        return TablePiece, (self.name, pa.Table.from_arrays(columns, self.table.column_names), self.first_row)


def _compact(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Copy the rows of a column into buffers of their own."""
    if column.type in (pa.string_view(), pa.binary_view()):
        column = column.cast(pa.large_string() if column.type == pa.string_view() else pa.large_binary())
    return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)


@dataclass(frozen=True, eq=False)
class MatrixPiece(Piece):
    matrix: NDArray[Any]
    positions: Mapping[str, int]
    first_row: int = 0
    name: str = _ARRAY_NAME

    @property
    def pickled_bytes(self) -> int:
        return self.matrix.nbytes

    def narrow(self, start: int, stop: int) -> "MatrixPiece":
        return MatrixPiece(self.matrix[start - self.first_row : stop - self.first_row], self.positions, start)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        names = [path[0] for path in paths]
        indices = [self.positions[name] for name in names]
        matrix = self.narrow(start, stop).matrix
        for row in range(0, len(matrix), limits.batch_rows):
            columns = matrix_columns(matrix[row : row + limits.batch_rows], indices)
            yield pa.RecordBatch.from_arrays(columns, names)


def _open_table(table: pa.Table, name: str) -> Part:
    piece = TablePiece(name, table)
    return Part(piece, FlatSchema.of(leaves_of(table.schema, [(piece, len(table))]), name), 0, len(table))


def _open_arrow(data: pa.Table | pa.RecordBatch) -> Part:
    table = data if isinstance(data, pa.Table) else pa.Table.from_batches([data])
    return _open_table(table, "the Arrow table")


def _open_polars(frame: Any) -> Part:
    # At the newest level, Polars hands over its text without copying it.
    newest = sys.modules["polars"].CompatLevel.newest()
    return _open_table(frame.to_arrow(compat_level=newest), "the DataFrame")


def _open_pandas(frame: Any) -> Part:
    columns = [(str(name), series) for name, series in frame.items()]
    taken = {name for name, _ in columns}
    levels = {
        str(name): frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if name is not None and str(name) not in taken
    }
    part = _open_columns([*columns, *levels.items()], len(frame), "the DataFrame")
    leaves = [
        flat_schema.with_column(leaf, left_out=flat_schema.PANDAS_INDEX) if leaf.path[0] in levels else leaf
        for leaf in part.layout.leaves.values()
    ]
    return replace(part, layout=FlatSchema.of(leaves, part.piece.name))


@dataclass(frozen=True, eq=False)
class NamedArray:
    """A 2-D array whose columns have these names, in place of x0, x1 and so on."""

    array: Any
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class NamedColumn:
    """A 1-D array that is read as a table with one column of this name."""

    array: Any
    name: str


@dataclass(frozen=True, eq=False)
class Beside:
    """The columns of `features`, and one more for each 1-D value in `extra`. Rows are matched by number.

    A `NamedArray` in `extra` adds all its columns, under its own names.
    """

    features: Any
    extra: Mapping[str, Any]

    @property
    def tables(self) -> list[Any]:
        extra = (x if isinstance(x, NamedArray) else NamedColumn(x, name) for name, x in self.extra.items())
        return [self.features, *extra]


def as_named_array(data: object) -> NamedArray:
    return data if isinstance(data, NamedArray) else NamedArray(data, ())


def _open_column(column: NamedColumn) -> Part:
    values, name = column.array, f"the values of {column.name!r}"
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _open_table(pa.table([values], [column.name]), name)
    if not hasattr(values, "dtype"):
        values = np.array(values, object)
    if len(values.shape) != 1:
        raise DataError(f"{column.name!r} must be one value a row, but has the shape {values.shape}.")
    return _open_columns([(column.name, as_one_column(values))], len(values), name)


def open_numpy(data: object) -> Part:
    named = as_named_array(data)
    array, names = named.array, named.names
    if not isinstance(array, np.ndarray):
        raise DataError(f"An array must hold its values in NumPy, not in {type(array).__name__}.")
    if array.ndim != 2:
        raise DataError(
            f"A NumPy array must have the shape (rows, features), but this one has {array.shape}."
        )
    flat_schema.check_width(array.shape[1], _ARRAY_NAME)
    names = names or [f"x{index}" for index in range(array.shape[1])]
    if len(names) != array.shape[1]:
        raise DataError(f"The array has {array.shape[1]} columns, but the model has {len(names)} features.")
    if isinstance(array, np.ma.MaskedArray) or array.dtype.kind == "O":
        return _open_columns(zip(names, array.T, strict=True), len(array), _ARRAY_NAME)
    if (stored := arrow_type(array.dtype)) is None:
        raise DataError(f"A NumPy array of {array.dtype} cannot be read. Pass numbers, times or text.")
    leaves = [flat_schema.scalar_leaf(name, stored) for name in names]
    positions = {name: index for index, name in enumerate(names)}
    return Part(MatrixPiece(np.asarray(array), positions), FlatSchema.of(leaves, _ARRAY_NAME), 0, len(array))


def _open_columns(columns: Iterable[tuple[str, Any]], rows: int, name: str) -> Part:
    """Convert columns one by one, so that one that Arrow refuses stops only a job that uses it."""
    arrays, names, refused = [], [], {}
    for column_name, values in columns:
        names.append(column_name)
        try:
            arrays.append(_to_arrow(values))
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            arrays.append(pa.nulls(rows))
            refused[column_name] = flat_schema.unreadable_leaf((column_name,), _why_refused(values))
    piece = TablePiece(name, pa.Table.from_arrays(arrays, names).unify_dictionaries())
    found = leaves_of(piece.table.schema, [(piece, len(piece.table))])
    leaves = [refused.get(leaf.path[0], leaf) for leaf in found]
    return Part(piece, FlatSchema.of(leaves, name), 0, rows)


def _to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    values = with_plain_types(values)
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values)
    if is_instance("pandas", "SparseDtype", values.dtype):
        values = np.asarray(values)
    if isinstance(dtype := values.dtype, np.dtype) and dtype.kind in "iuf":
        # NumPy would first search a Series' index for the names of its own protocols, which is slow.
        return from_numpy(values.values if is_instance("pandas", "Series", values) else np.asarray(values))
    return pa.array(values, from_pandas=True)


def _why_refused(values: Any) -> str:
    kinds = sorted({type(value).__name__ for value in values if value is not None})
    if len(kinds) > 1:
        return f"it mixes values of the types {', '.join(kinds)}"
    return f"it holds {kinds[0]} values"


def is_instance(module: str, class_name: str, data: object) -> bool:
    """Do `isinstance` without importing the module. If it is not loaded, it can have no objects."""
    return isinstance(data, getattr(sys.modules.get(module), class_name, ()))


ARROW = ObjectFormat(lambda data: isinstance(data, pa.Table | pa.RecordBatch), _open_arrow)
NUMPY = ObjectFormat(lambda data: isinstance(data, np.ndarray | NamedArray), open_numpy)
NAMED_COLUMN = ObjectFormat(lambda data: isinstance(data, NamedColumn), _open_column)
PANDAS = ObjectFormat(partial(is_instance, "pandas", "DataFrame"), _open_pandas)
POLARS = ObjectFormat(partial(is_instance, "polars", "DataFrame"), _open_polars)
