"""Turning the stored batches of any piece into flat, typed columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dboost.errors import DataError
from dboost.storage.sources.core import flat_schema, lists
from dboost.storage.sources.core.batches import batch_bytes, blank_batches, rows_within
from dboost.storage.sources.core.buffers import from_numpy
from dboost.storage.sources.core.column_types import convert, is_delivered_as, is_text, unwrap, value_bytes
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, LeafColumn
from dboost.storage.sources.core.pieces import Part, Piece
from dboost.training.protocol.source import Column, ReadLimits

_PROBE_LIMITS = ReadLimits(batch_rows=4096, memory=32 * 2**20)


class Flattener:
    """Reads chosen columns from the parts that have one layout. It serves one thread."""

    def __init__(self, layout: FlatSchema, columns: Sequence[Column], limits: ReadLimits) -> None:
        self._columns = columns
        self._names = [column.name for column in columns]
        known = [layout.leaves[name] for name in dict.fromkeys(self._names) if name in layout.leaves]
        self._leaves = [x for x in known if x.path != flat_schema.NOT_STORED and not x.column.unreadable]
        self._paths = list({leaf.path: None for leaf in self._leaves})
        self._types = [column.type for column in columns]
        self._limits = replace(limits, batch_rows=rows_within(batch_bytes(limits), self._row_bytes(), limits))
        self._ready_schema: pa.Schema | None = None

    def read(self, part: Part) -> Iterator[pa.RecordBatch]:
        if self._paths:
            batches = part.piece.read(self._paths, part.start, part.stop, self._limits)
        else:
            batches = blank_batches(part.rows, self._limits.batch_rows)
        row = part.start
        for batch in batches:
            yield batch if self._is_ready(batch.schema) else self._flatten(batch, part, row)
            row += batch.num_rows
        if row != part.stop:
            raise DataError(f"{part.piece.name} ends at row {row}, but should have {part.stop} rows.")

    @cached_property
    def _leaves_by_path(self) -> dict[FieldPath, list[LeafColumn]]:
        by_path: dict[FieldPath, list[LeafColumn]] = {path: [] for path in self._paths}
        for leaf in self._leaves:
            by_path[leaf.path].append(leaf)
        return by_path

    def _row_bytes(self) -> int:
        # A list is decoded whole, however few of its elements are wanted.
        lists_by_path = {leaf.path: leaf for leaf in self._leaves if leaf.element is not None}
        list_bytes = sum(leaf.length * value_bytes(leaf.column.type) for leaf in lists_by_path.values())
        return list_bytes + sum(value_bytes(x) * count for x, count in Counter(self._types).items())

    def _is_ready(self, schema: pa.Schema) -> bool:
        """Return whether stored batches are already flat and typed, so that they can be passed on as they are."""
        if self._ready_schema is not None and schema.equals(self._ready_schema):
            return True
        if schema.names != self._names:
            return False
        if (stored := schema.types) == self._types or all(map(is_delivered_as, stored, self._types)):
            self._ready_schema = schema
        return schema is self._ready_schema

    def _flatten(self, batch: pa.RecordBatch, part: Part, first_row: int) -> pa.RecordBatch:
        stored: dict[str, pa.Array] = {}
        for path, leaves in self._leaves_by_path.items():
            arrays = _split(_field_at(batch, path), leaves, part.piece, first_row)
            stored.update(zip((leaf.column.name for leaf in leaves), arrays, strict=True))
        arrays = [_typed(column, stored.get(column.name), part, batch.num_rows) for column in self._columns]
        return pa.RecordBatch.from_arrays(arrays, self._names)


def _field_at(batch: pa.RecordBatch, path: FieldPath) -> pa.Array:
    array = unwrap(batch.column(path[0]))
    for name in path[1:]:
        array = unwrap(pc.struct_field(array, array.type.get_field_index(name)))
    return array


def leaves_of(schema: pa.Schema, pieces: Sequence[tuple[Piece, int]]) -> list[LeafColumn]:
    """Describe the schema that these pieces share. Each piece comes with its number of rows."""

    def find_length(path: FieldPath) -> int:
        # A schema does not say how long its lists are, so rows are read until one shows it.
        batches = (batch for piece, rows in pieces for batch in piece.read([path], 0, rows, _PROBE_LIMITS))
        return lists.first_length(_field_at(batch, path) for batch in batches)

    return flat_schema.describe_schema(schema, find_length)


def _split(array: pa.Array, leaves: Sequence[LeafColumn], piece: Piece, first_row: int) -> list[pa.Array]:
    elements = [leaf.element for leaf in leaves if leaf.element is not None]
    if not elements:
        return [array]
    try:
        return lists.split_lists(array, leaves[0].length, elements)
    except lists.BadListError as error:
        raise DataError(
            f"The list in column {'.'.join(leaves[0].path)!r}, row {first_row + error.row} of {piece.name}, "
            f"{error}. Make the lists alike, or exclude the column."
        ) from None


def _typed(column: Column, stored: pa.Array | None, part: Part, rows: int) -> pa.Array:
    try:
        if stored is not None:
            return convert(stored, column.type)
        if column.name in part.constants:
            return _repeat(convert(part.constants[column.name].value, column.type), rows)
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Column {column.name!r} of {part.piece.name} does not fit {column.type}: {error}"
        ) from None
    return pa.nulls(rows, column.type)


def _repeat(value: pa.Array, rows: int) -> pa.Array:
    if is_text(value.type):
        value = value.dictionary_encode()
    return value.take(from_numpy(np.zeros(rows, np.int32)))
