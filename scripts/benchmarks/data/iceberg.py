"""Iceberg tables with position deletes, as Spark writes them. PyIceberg reads those, but rewrites files."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest as manifests
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import StaticTable, Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate

from benchmarks.data.delta import positions_of


def create_iceberg(place: Path | str, schema: pa.Schema, partition: Any = None, **properties: str) -> Table:
    """Make an empty table. `partition` is a column's name, or the arguments of PyIceberg's `add_field`."""
    catalog = SqlCatalog("own", uri="sqlite:///:memory:", warehouse=str(place), **properties)
    catalog.create_namespace("own")
    table = catalog.create_table("own.table", schema, location=str(place))
    if partition:
        with table.update_spec() as spec:
            spec.add_identity(partition) if isinstance(partition, str) else spec.add_field(*partition)
    return table


def load_iceberg(folder: Path) -> Table:
    """Load the latest snapshot of a local table, without its catalog."""
    return StaticTable.from_metadata(str(max(folder.glob("metadata/*.metadata.json"))))


class _DeleteManifestWriter(manifests.ManifestWriterV2):
    def content(self) -> manifests.ManifestContent:
        return manifests.ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def delete_from_iceberg(table: Table, ids: np.ndarray, write: Any = None, **entry: Any) -> None:
    """Delete from a local table the rows whose first column is one of these ids.

    `write(path, data_file, rows)` writes a delete file, and `entry` overrides what the manifest says of it.
    """
    stem, snapshot_id = f"{table.location()}/metadata/{uuid.uuid4()}", table.metadata.new_snapshot_id()
    output = table.io.new_output(f"{stem}-m0.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, snapshot_id, "deflate") as writer:
        for data in (task.file for task in table.scan().plan_files()):
            if len(rows := positions_of(ids, data.file_path)):
                status = manifests.ManifestEntryStatus.ADDED
                file = _delete_file(data, rows, write or _write_positions, entry)
                writer.add(
                    manifests.ManifestEntry.from_args(status=status, snapshot_id=snapshot_id, data_file=file)
                )
    parent, number = table.current_snapshot(), table.metadata.next_sequence_number()
    listing = table.io.new_output(f"{stem}-list.avro")
    with manifests.write_manifest_list(
        2, listing, snapshot_id, parent.snapshot_id, number, "deflate"
    ) as lister:
        lister.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=number,
        manifest_list=listing.location,
        summary=Summary(Operation.DELETE, **parent.summary.additional_properties),
        schema_id=table.schema().schema_id,
    )
    branch = SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot_id)
    table.catalog.commit_table(table, (), (AddSnapshotUpdate(snapshot=snapshot), branch))
    table.refresh()


def _write_positions(path: Path, data_file: str, rows: np.ndarray) -> None:
    pq.write_table(pa.table({"file_path": [data_file] * len(rows), "pos": rows}), path, compression="zstd")


def _delete_file(data: manifests.DataFile, rows: np.ndarray, write: Any, entry: dict[str, Any]) -> Any:
    path = Path(data.file_path).with_name(f"{uuid.uuid4()}-deletes.parquet")
    write(path, data.file_path, rows)
    kind = {
        "content": manifests.DataFileContent.POSITION_DELETES,
        "file_format": manifests.FileFormat.PARQUET,
    }
    return manifests.DataFile.from_args(
        file_path=str(path),
        partition=data.partition,
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **kind | entry,
    )
