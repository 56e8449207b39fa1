"""Table formats, whose folders keep superseded files. Delta's log says which are live; Iceberg is refused."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.sources import parquet
from dboost.storage.sources.extras import import_extra
from dboost.storage.sources.layout import scalar_leaf
from dboost.storage.sources.locations import Location
from dboost.storage.sources.pieces import Constant, Entry, Part, StoredFormat
from dboost.training.source import natural_key

# These leave the meaning of the Parquet files as it is.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}
# The deltalake package has its own client for object stores, with its own names for fsspec's options.
_S3_OPTIONS = {"key": "aws_access_key_id", "secret": "aws_secret_access_key", "token": "aws_session_token"}


def _open_table(location: Location) -> list[Part]:
    deltalake = import_extra("deltalake", "delta", f"{location.name} is a Delta table")
    with location.reading("a Delta table"):
        table = deltalake.DeltaTable(location.url, storage_options=_client_options(location))
        _check_features(table, location)
        actions = pa.table(table.get_add_actions(flatten=True))
        partitions = {name: actions[f"partition.{name}"] for name in table.metadata().partition_columns}
    if not actions.num_rows:
        raise DataError(f"The Delta table {location.name} holds no rows.")
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    order = sorted(range(len(paths)), key=lambda index: natural_key(paths[index]))
    parts = parquet.open_files([Entry(_file(location, paths[index]), location.path) for index in order])
    return [
        replace(
            part,
            entry=None,
            constants={name: _constant(name, values, index) for name, values in partitions.items()},
        )
        for part, index in zip(parts, order, strict=True)
    ]


def _file(table: Location, path: str) -> Location:
    # A shallow clone lists the files of another table, by their full addresses.
    return table.at(table.filesystem._strip_protocol(path)) if ":/" in path else table.child(path)


def _constant(name: str, values: pa.ChunkedArray, index: int) -> Constant:
    return Constant(scalar_leaf(name, values.type).column, pa.repeat(values[index], 1))


def _client_options(location: Location) -> dict[str, str] | None:
    if location.is_local:
        return None
    options = dict(location.filesystem.storage_options)
    options |= options.pop("client_kwargs", None) or {}
    renamed = _S3_OPTIONS if "s3" in location.filesystem.protocol else {}
    return {renamed.get(name, name): value for name, value in options.items() if isinstance(value, str)}


def _check_features(table: Any, location: Location) -> None:
    features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if "deletionVectors" in features and not any(batch.num_rows for batch in table.deletion_vectors()):
        features.remove("deletionVectors")
    if features:
        raise DataError(
            f"The Delta table {location.name} uses {', '.join(sorted(features))}, so its files are "
            "not its rows. Export it to plain Parquet first."
        )


def _open_tables(entries: Sequence[Entry]) -> list[Part]:
    return [part for entry in entries for part in _open_table(entry.location)]


def _is_iceberg(location: Location, names: frozenset[str] | None) -> bool:
    if names is None or "metadata" not in names:
        return False
    paths = location.filesystem.ls(location.child("metadata").path, detail=False)
    return any(path.endswith((".metadata.json", ".metadata.json.gz")) for path in paths)


def _refuse_iceberg(entries: Sequence[Entry]) -> list[Part]:
    raise DataError(
        f"{entries[0].location.name} is an Iceberg table, whose folder keeps deleted rows. Export its "
        "current snapshot to plain Parquet, with Spark or PyIceberg, and pass that."
    )


FORMAT = StoredFormat(
    lambda location, names: "_delta_log" in (names or ()), _open_tables, is_indivisible=True
)
ICEBERG = StoredFormat(_is_iceberg, _refuse_iceberg, is_indivisible=True)
