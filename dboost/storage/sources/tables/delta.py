"""Delta tables. The log says which files are live, which rows are deleted, and which columns the table has."""

import datetime as dt
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dboost.errors import DataError, import_extra
from dboost.storage.locations import Location
from dboost.storage.sources.core.bounds import Bounds, Scope
from dboost.storage.sources.core.column_types import flat_type
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import Part, StoredFormat
from dboost.storage.sources.parquet.statistics import fields_of
from dboost.storage.sources.tables.deletion_vectors import DeletionVector, vector_path
from dboost.storage.sources.tables.schema import TableSchema, lower_case
from dboost.storage.sources.tables.snapshot import WHOLE_TABLE_ADVICE, LiveFile, constant, open_snapshot
from dboost.training.protocol.source import natural_key

_LOG = "_delta_log"
_READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
_VERSION_DIGITS = 20
_LAST_CHARACTER = chr(0x10FFFF)


def _open_path(location: Location, scope: Scope) -> list[Part]:
    deltalake = import_extra("deltalake", "delta", f"{location.name} is a Delta table")
    with location.reading(_kind(scope)), _local_log(location, scope.version) as folder:
        return _open(deltalake.DeltaTable(folder, version=scope.version), location, scope)


def open_object(table: Any, location: Location, scope: Scope) -> list[Part]:
    """Open a `DeltaTable` at the version that it has loaded, unless the scope names another."""
    with location.reading(_kind(scope)):
        if scope.version not in (None, table.version()):
            options = table._storage_options
            table = type(table)(table.table_uri, version=scope.version, storage_options=options)
        return _open(table, location, scope)


def _kind(scope: Scope) -> str:
    return "a Delta table" if scope.version is None else f"version {scope.version} of a Delta table"


def _open(table: Any, location: Location, scope: Scope) -> list[Part]:
    if unknown := set(table.protocol().reader_features or ()) - _READABLE_FEATURES:
        raise DataError(
            f"The Delta table {location.name} uses {', '.join(sorted(unknown))}, which dboost cannot read. "
            "Export it to plain Parquet first."
        )
    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        raise DataError(f"The Delta table {location.name} holds no rows.")
    partitions = {name: _values(actions, "partition", [name]) for name in table.metadata().partition_columns}
    declared = pa.schema([x for x in pa.schema(table.schema().to_arrow()) if x.name not in partitions])
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    mapped = list(_mapped_fields(json.loads(table.schema().to_json()), mode))
    physical = {path: stored for path, stored, _ in mapped}
    schema = TableSchema(
        declared,
        {lower_case(stored): path for path, stored in physical.items()},
        {number: path for path, _, number in mapped} if mode == "id" else {},
        is_mapped=mode != "none",
    )
    bounds = {
        name: Bounds.of_constants(x).as_type(x.type) for name, x in partitions.items() if scope.wants([name])
    }
    for path, field in fields_of(declared):
        if scope.wants(path):
            bounds[".".join(path)] = _file_bounds(actions, physical[path], field.type)
    needed = np.flatnonzero(scope.may_pass(bounds, actions.num_rows))
    partitions = {name: values.take(needed) for name, values in partitions.items()}
    files = _live_files(actions.take(needed), partitions, location, schema.is_mapped)
    return open_snapshot(location, table.version(), schema, files, scope)


def _mapped_fields(
    struct: Mapping[str, Any], mode: str, above: FieldPath = (), stored_above: FieldPath = ()
) -> Iterator[tuple[FieldPath, FieldPath, int]]:
    """Yield the path of each field, its path in the files, and its id."""
    for field in struct["fields"]:
        notes = {} if mode == "none" else field.get("metadata", {})
        path = (*above, field["name"])
        stored = (*stored_above, notes.get("delta.columnMapping.physicalName", field["name"]))
        yield path, stored, int(notes.get("delta.columnMapping.id", -1))
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            yield from _mapped_fields(field["type"], mode, path, stored)


def _values(actions: pa.Table, column: str, path: FieldPath | list[str]) -> pa.Array:
    """Return a field of one of the structs that describe the files. It is all missing if the log has none."""
    values = actions[column].combine_chunks() if column in actions.column_names else pa.nulls(len(actions))
    for name in path:
        index = values.type.get_field_index(name) if pa.types.is_struct(values.type) else -1
        values = pa.nulls(len(actions)) if index < 0 else pc.struct_field(values, index)
    return values


def _file_bounds(actions: pa.Table, path: FieldPath, declared: pa.DataType) -> Bounds:
    if flat_type(declared) is None or pa.types.is_decimal(declared):  # The log may hold a decimal rounded.
        return Bounds.unknown(len(actions))
    low, high, missing = (_values(actions, column, path) for column in ("min", "max", "null_count"))
    may_be_missing = np.array([count != 0 for count in missing.to_pylist()])
    bounds = Bounds(low, high, may_be_missing, np.ones(len(actions), bool)).as_type(declared)
    # Writers cut the greatest time down to milliseconds, and the greatest text to its first characters.
    if pa.types.is_timestamp(bounds.high.type):
        return bounds._replace(high=pc.add(bounds.high, dt.timedelta(milliseconds=1)))
    if pa.types.is_string(bounds.high.type):
        return bounds._replace(high=pc.binary_join_element_wise(bounds.high, _LAST_CHARACTER, ""))
    return bounds


def _live_files(
    actions: pa.Table, partitions: Mapping[str, pa.Array], table: Location, is_mapped: bool
) -> list[LiveFile]:
    """List the files by path. Column mapping makes paths random, so partitions and times of writing then lead."""
    paths, vectors = actions["path"].to_pylist(), _values(actions, "deletion_vector", ()).to_pylist()
    order = sorted(range(len(paths)), key=lambda index: natural_key(unquote(paths[index])))
    if is_mapped and order:
        columns = [*partitions.values(), actions["modification_time"]]
        keys = pa.table({str(index): column.take(order) for index, column in enumerate(columns)})
        ranks = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        order = [order[rank] for rank in ranks.to_pylist()]
    return [
        LiveFile(
            _file(table, paths[index]),
            {name: constant(name, pa.repeat(values[index], 1)) for name, values in partitions.items()},
            _deletion_vector(table, vectors[index]) if vectors[index] else None,
        )
        for index in order
    ]


def _deletion_vector(table: Location, descriptor: Mapping[str, Any]) -> DeletionVector:
    path = vector_path(descriptor)
    return DeletionVector(table if path is None else _file(table, path), descriptor)


def _file(table: Location, escaped: str) -> Location:
    # A shallow clone lists the files of another table, by their full addresses.
    path = unquote(escaped)
    return table.at(table.filesystem._strip_protocol(path)) if ":/" in path else table.child(path)


@contextmanager
def _local_log(table: Location, version: int | None) -> Iterator[str]:
    """Yield a local folder that holds the table's log.

    The deltalake package has its own client for object stores, which finds credentials in its own way.
    It gets a copy of the log, so that every request goes through the user's file system.
    """
    if table.is_local:
        yield table.path
        return
    with tempfile.TemporaryDirectory(prefix="dboost-") as folder:
        log = table.child(_LOG)
        names = _needed_log_files(log, version)
        copies = [os.path.join(folder, _LOG, name) for name in names]
        os.makedirs(os.path.join(folder, _LOG, "_sidecars"))
        log.filesystem.get([log.child(name).path for name in names], copies)
        yield folder


def _needed_log_files(log: Location, version: int | None) -> list[str]:
    """Return the names of the files of the version's latest checkpoint, and of the commits from there to it."""
    log.filesystem.invalidate_cache()
    names = [path.removeprefix(log.path + "/") for path in log.filesystem.find(log.path)]
    last = "9" * _VERSION_DIGITS if version is None else str(version).zfill(_VERSION_DIGITS)
    numbered = [
        x for x in names if x[:_VERSION_DIGITS].isdigit() and "/" not in x and x[:_VERSION_DIGITS] <= last
    ]
    # A checkpoint of several files may be unfinished, unless the hint names it.
    whole = [name[:_VERSION_DIGITS] for name in numbered if name.endswith(".checkpoint.parquet")]
    with suppress(FileNotFoundError, KeyError, ValueError):
        hint = str(json.loads(log.child("_last_checkpoint").read_bytes())["version"]).zfill(_VERSION_DIGITS)
        whole += [hint for name in numbered if name.startswith(f"{hint}.checkpoint.")]
    first = max(whole, default="")
    sidecars = [
        x for x in names if x.startswith("_sidecars/") and x.count("/") == 1 and x.endswith(".parquet")
    ]
    return [name for name in numbered if name >= first and not name.endswith(".crc")] + sidecars


FORMAT = StoredFormat.with_scope(
    lambda location, names: _LOG in (names or ()),
    lambda entries, scope: [part for entry in entries for part in _open_path(entry.location, scope)],
    advice_for_fragments=WHOLE_TABLE_ADVICE,
    hidden_row_folders=("_change_data",),
    log_folder=_LOG,
)
