"""The Parquet files of one version of a table, read by its schema and without their deleted rows."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.bounds import Bounds, Scope
from dboost.storage.sources.core.buffers import from_numpy
from dboost.storage.sources.core.checksums import digest
from dboost.storage.sources.core.flat_schema import FieldPath, scalar_leaf
from dboost.storage.sources.core.pieces import Constant, Entry, FilePiece, Part, Piece
from dboost.storage.sources.parquet import reader as parquet
from dboost.storage.sources.parquet.statistics import fields_of
from dboost.storage.sources.tables.schema import TableSchema, conform_layouts, field_id
from dboost.training.protocol.source import ReadLimits

Deletions = Callable[[], Any]
"""This fetches the positions of a file's deleted rows, as a `pyroaring.BitMap64`. It can be pickled."""

WHOLE_TABLE_ADVICE = "Pass the whole table, and choose its rows with where."

# Bitmaps travel with the source up to this size in all. Larger ones are fetched again where their file is read.
_CARRIED_BYTES = 8 * 2**20
_THREADS = 16
_PLAIN_TEXT = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


@dataclass(frozen=True)
class LiveFile:
    """A data file, as the table's metadata lists it."""

    location: Location
    constants: Mapping[str, Constant]
    """These are the values of columns that the file may lack, such as those of its partition."""
    deletions: Deletions | None = None


@dataclass(frozen=True, eq=False)
class LivePiece(FilePiece):
    """The rows of a file that have not been deleted, numbered from 0."""

    file: Piece
    table_version: int
    starts: Sequence[int]
    deletions: Deletions | None = None
    marks: tuple[str, ...] = ()
    """These are digests of what else decides the rows: the deletions, and the names of the columns."""

    @property
    def group_starts(self) -> Sequence[int]:
        return self.starts

    @property
    def statistics(self) -> Mapping[FieldPath, Bounds]:
        return self.file.statistics

    @property
    def version(self) -> int:
        return self.table_version

    def narrow(self, start: int, stop: int) -> "LivePiece":
        return replace(self, file=self.file.narrow(start, stop)) if self.statistics else self

    def fingerprint(self) -> str:
        return " ".join([str(self.file.fingerprint()), *self.marks])

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        if self.deletions is None:
            yield from self.file.read(paths, start, stop, limits)
            return
        deleted = _positions(self.deletions())
        live_before = deleted - np.arange(len(deleted))
        row, last = (x + int(np.searchsorted(live_before, x, "right")) for x in (start, stop - 1))
        for batch in self.file.read(paths, row, last + 1, limits):
            first, end = np.searchsorted(deleted, [row, row + batch.num_rows])
            is_live = np.ones(batch.num_rows, bool)
            is_live[deleted[first:end] - row] = False
            row += batch.num_rows
            if end - first < batch.num_rows:
                yield _without_views(batch).filter(from_numpy(is_live)) if end > first else batch


def _without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Give text the plain type. Polars and DataFusion mark it as string views, which Arrow cannot filter."""

    def plain(field: pa.Field) -> pa.Field:
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(plain, field.type)))
        if pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
            inner = plain(field.type.value_field)
            return field if inner == field.type.value_field else field.with_type(pa.large_list(inner))
        return field.with_type(_PLAIN_TEXT.get(field.type, field.type))

    schema = pa.schema(map(plain, batch.schema))
    return batch if schema == batch.schema else batch.cast(schema)


def constant(name: str, value: pa.Array) -> Constant:
    return Constant(scalar_leaf(name, value.type).column, value)


def open_snapshot(
    table: Location, version: int, schema: TableSchema, files: Sequence[LiveFile], scope: Scope
) -> list[Part]:
    """Return a part for each file. From here on the table may be written to, and the job does not notice."""

    def wanted(stored: pa.Schema) -> list[tuple[FieldPath, pa.Field]]:
        declared = schema.paths_in(stored) if scope.names else {}
        return [
            (path, x) for path, x in fields_of(stored) if path in declared and scope.wants(declared[path])
        ]

    parts, schemas = parquet.open_with_schemas([Entry(file.location, table.path) for file in files], wanted)
    paths = {layout: schema.paths_in(stored) for layout, stored in schemas.items()}
    unmatched = (stored for layout, stored in schemas.items() if not paths[layout])
    if schema.by_id and any(field_id(stored.field(0)) is None for stored in unmatched):
        raise DataError(f"The table {table.name} knows its columns by their ids, but has files without ids.")
    layouts = conform_layouts(schemas, schema.declared, table.name, paths)
    meanings = {layout: digest(own.leaves.values()) for layout, own in layouts.items() if schema.is_mapped}

    def live_rows(part: Part, file: LiveFile) -> Part:
        values = [(name, own.value.to_string()) for name, own in file.constants.items()]
        marks = (meanings[part.layout], digest(values)) if meanings else ()
        piece = LivePiece(file.location, part.piece, version, part.piece.group_starts, file.deletions, marks)
        piece, rows = _without_deleted(piece, part.rows, _CARRIED_BYTES // len(files))
        return Part(piece, layouts[part.layout], 0, rows, file.constants)

    with ThreadPoolExecutor(_THREADS) as pool:
        return list((map if table.is_local else pool.map)(live_rows, parts, files))


def _without_deleted(piece: LivePiece, rows: int, most_bytes: int) -> tuple[LivePiece, int]:
    """Number the piece's row groups by its live rows, and return it with the number of those."""
    if piece.deletions is None:
        return piece, rows
    bitmap = piece.deletions()
    deleted, packed = _positions(bitmap), bitmap.serialize()
    if len(deleted) and not 0 <= deleted[-1] < rows:
        raise DataError(f"The table deletes row {bitmap.max():,} of {piece.name}, which has {rows:,} rows.")
    starts = tuple((piece.starts - np.searchsorted(deleted, piece.starts)).tolist())
    deletions = partial(_unpack, packed) if len(packed) <= most_bytes else piece.deletions
    marks = (*piece.marks, digest([packed]))
    return replace(piece, starts=starts, deletions=deletions, marks=marks), rows - len(deleted)


def _unpack(packed: bytes) -> Any:
    from pyroaring import BitMap64

    return BitMap64.deserialize(packed)


def _positions(bitmap: Any) -> Array:
    return np.asarray(bitmap.to_array(), np.uint64).view(np.int64)
