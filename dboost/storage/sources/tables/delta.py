"""Delta tables. The log says which files are live, and which columns the table has."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from dboost.errors import DataError, import_extra
from dboost.storage.locations import Location
from dboost.storage.sources.core.flat_schema import scalar_leaf
from dboost.storage.sources.core.pieces import Constant, Entry, Part, StoredFormat
from dboost.storage.sources.parquet import reader as parquet
from dboost.storage.sources.tables.schema import conform_layouts
from dboost.training.protocol.source import natural_key

_LOG = "_delta_log"
# A table with these reader features can still be read as plain Parquet files.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}
_VERSION_DIGITS = 20


def _open_table(location: Location) -> Iterator[Part]:
    deltalake = import_extra("deltalake", "delta", f"{location.name} is a Delta table")
    with location.reading("a Delta table"), _local_log(location) as folder:
        table = deltalake.DeltaTable(folder)
        _check_features(table, location)
        actions = pa.table(table.get_add_actions(flatten=True))
        partitions = {name: actions[f"partition.{name}"] for name in table.metadata().partition_columns}
        schema = pa.schema([x for x in pa.schema(table.schema().to_arrow()) if x.name not in partitions])
    if not actions.num_rows:
        raise DataError(f"The Delta table {location.name} holds no rows.")
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    order = sorted(range(len(paths)), key=lambda index: natural_key(paths[index]))
    parts = parquet.open_files([Entry(_file(location, paths[index]), location.path) for index in order])
    layouts = conform_layouts([part.layout for part in parts], schema, location.name)
    for part, index in zip(parts, order, strict=True):
        constants = {name: _constant(name, values, index) for name, values in partitions.items()}
        yield replace(part, layout=layouts[part.layout], entry=None, constants=constants)


@contextmanager
def _local_log(table: Location) -> Iterator[str]:
    """Yield a local folder that holds the table's log.

    The deltalake package has its own client for object stores, which finds credentials in its own way.
    It gets a copy of the log, so that every request goes through the user's file system.
    """
    if table.is_local:
        yield table.path
        return
    with tempfile.TemporaryDirectory(prefix="dboost-") as folder:
        log = table.child(_LOG)
        names = _current_log_files(log)
        copies = [os.path.join(folder, _LOG, name) for name in names]
        os.makedirs(os.path.join(folder, _LOG, "_sidecars"))
        log.filesystem.get([log.child(name).path for name in names], copies)
        yield folder


def _current_log_files(log: Location) -> list[str]:
    """Return the names of the latest checkpoint's files and of the commits after it."""
    log.filesystem.invalidate_cache()
    names = [path.removeprefix(log.path + "/") for path in log.filesystem.find(log.path)]
    first = ""
    with suppress(FileNotFoundError, KeyError, ValueError):  # This file is only a hint.
        hint = str(json.loads(log.child("_last_checkpoint").read_bytes())["version"]).zfill(_VERSION_DIGITS)
        if any(name.startswith(f"{hint}.checkpoint.") for name in names):
            first = hint
    return [
        name
        for name in names
        if (name[:_VERSION_DIGITS].isdigit() and "/" not in name and name >= first)
        or (name.startswith("_sidecars/") and name.count("/") == 1 and name.endswith(".parquet"))
    ]


def _file(table: Location, path: str) -> Location:
    # A shallow clone lists the files of another table, by their full addresses.
    return table.at(table.filesystem._strip_protocol(path)) if ":/" in path else table.child(path)


def _constant(name: str, values: pa.ChunkedArray, index: int) -> Constant:
    return Constant(scalar_leaf(name, values.type).column, pa.repeat(values[index], 1))


def _check_features(table: Any, location: Location) -> None:
    features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if "deletionVectors" in features:
        # If the vectors cannot be read, assume that there are some. A copy of the log does not hold them.
        with suppress(Exception):
            if not any(batch.num_rows for batch in table.deletion_vectors()):
                features.remove("deletionVectors")
    if features:
        raise DataError(
            f"The Delta table {location.name} uses {', '.join(sorted(features))}, so its files are "
            "not its rows. Export it to plain Parquet first."
        )


FORMAT = StoredFormat(
    lambda location, names: _LOG in (names or ()),
    lambda entries: [part for entry in entries for part in _open_table(entry.location)],
    advice_for_fragments="Pass the whole table.",
    hidden_row_folders=("_change_data",),
    log_folder=_LOG,
)
