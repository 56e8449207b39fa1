"""One snapshot of an Iceberg table. PyIceberg reads the manifests, and pairs data files with their delete files."""

import gzip
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import ManifestGroupPlanner
from pyiceberg.table.metadata import TableMetadataUtil

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.bounds import Bounds, Extent, Scope
from dboost.storage.sources.core.column_types import flat_type
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import Constant, Part
from dboost.storage.sources.parquet.statistics import fields_of
from dboost.storage.sources.tables.iceberg.extents import file_extent, manifest_extent
from dboost.storage.sources.tables.iceberg.files import DeleteFiles, TableFiles
from dboost.storage.sources.tables.schema import TableSchema, field_id, lower_case
from dboost.storage.sources.tables.snapshot import LiveFile, constant, open_snapshot
from dboost.training.protocol.source import natural_key


def read_metadata(file: Location) -> Any:
    with file.reading("the metadata of an Iceberg table"):
        content = file.read_bytes()
        if ".gz" in file.base_name:
            content = gzip.decompress(content)
        return TableMetadataUtil.parse_raw(content.decode())


def open_table(metadata: Any, table: Location, scope: Scope) -> list[Part]:
    with table.reading("an Iceberg table"):
        snapshot = _Snapshot(metadata, table, scope)
        return open_snapshot(table, snapshot.id, snapshot.schema, snapshot.live_files(), scope)


class _Snapshot:
    def __init__(self, metadata: Any, table: Location, scope: Scope) -> None:
        self._metadata, self._table, self._scope, self._specs = metadata, table, scope, metadata.specs()
        self._files, self._delete_files = TableFiles(table, metadata.location), DeleteFiles()
        self.id = metadata.current_snapshot_id if scope.version is None else scope.version
        self._snapshot = metadata.snapshot_by_id(self.id)
        if self._snapshot is None:
            if scope.version is None:
                raise DataError(f"The Iceberg table {table.name} holds no rows.")
            raise DataError(f"The Iceberg table {table.name} has no snapshot with the id {scope.version}.")
        # As in Iceberg's own readers, only a snapshot that is asked for has the columns of its own time.
        own_schema = None if scope.version is None else metadata.schema_by_id(self._snapshot.schema_id)
        schema = own_schema or metadata.schema()
        declared = schema_to_pyarrow(schema)
        by_id = {number: path for path, x in fields_of(declared) if (number := field_id(x)) is not None}
        by_name = {names: by_id[x] for names, x in _mapped_names(metadata.name_mapping() or ()) if x in by_id}
        self.schema = TableSchema(declared, by_name, by_id, is_mapped=True)
        self._scalars = {
            path: (schema.find_field(field_id(x)), getattr(x.type, "storage_type", x.type))
            for path, x in fields_of(declared)
            if flat_type(x.type) is not None
        }

    def live_files(self) -> list[LiveFile]:
        """List the files that may hold rows in the scope, by partition and then in the order of their commits."""
        manifests = self._snapshot.manifests(self._files)
        specs = [self._specs[manifest.partition_spec_id] for manifest in manifests]
        manifests = list(compress(manifests, self._may_pass(manifests, specs, manifest_extent)))
        commits: dict[str, int] = {}

        def note(entry: Any) -> bool:
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                raise self._refusal("equality deletes, which PyIceberg cannot read")
            commits[entry.data_file.file_path] = entry.sequence_number or 0
            return True

        def order(task: Any) -> tuple[Any, ...]:
            values = (task.file.partition[x] for x in range(len(self._specs[task.file.spec_id].fields)))
            partition, path = [(value is None, value) for value in values], task.file.file_path
            return task.file.spec_id, partition, commits[path], natural_key(path)

        tasks = list(ManifestGroupPlanner(self._metadata, self._files).plan_files(manifests, note))
        files = [task.file for task in tasks]
        is_needed = self._may_pass(files, [self._specs[file.spec_id] for file in files], file_extent)
        return [self._live_file(task) for task in sorted(compress(tasks, is_needed), key=order)]

    def _may_pass(self, items: Sequence[Any], specs: Sequence[Any], extent_of: Callable[..., Extent]) -> Any:
        bounds = {
            ".".join(path): Bounds.of_extents(
                [extent_of(item, spec, field, declared) for item, spec in zip(items, specs, strict=True)],
                declared,
            )
            for path, (field, declared) in self._scalars.items()
            if self._scope.wants(path)
        }
        return self._scope.may_pass(bounds, len(items))

    def _live_file(self, task: Any) -> LiveFile:
        for file in (task.file, *task.delete_files):
            if file.file_format.name not in ("PARQUET", "PUFFIN"):
                raise self._refusal(f"{file.file_format.name} files, and dboost reads only Parquet")
            if file.key_metadata:
                raise self._refusal("encrypted files, which PyIceberg cannot read")
        address = task.file.file_path
        lists = [self._files.locate(file.file_path) for file in task.delete_files]
        deletions = partial(self._delete_files.deleted_from, address, lists) if lists else None
        return LiveFile(self._files.locate(address), self._constants(task.file), deletions)

    def _constants(self, file: Any) -> dict[str, Constant]:
        """Return the values of the columns that a file may lack: its partition's, and those with a default."""
        fields = enumerate(self._specs[file.spec_id].fields)
        partition = {x.source_id: file.partition[at] for at, x in fields if str(x.transform) == "identity"}
        return {
            ".".join(path): constant(".".join(path), pa.array([getattr(value, "bytes", value)], declared))
            for path, (field, declared) in self._scalars.items()
            if (value := partition.get(field.field_id, field.initial_default)) is not None
        }

    def _refusal(self, feature: str) -> DataError:
        return DataError(
            f"The Iceberg table {self._table.name} has {feature}. Rewrite its data files as plain Parquet first, "
            "as Spark's rewrite_data_files does."
        )


def _mapped_names(mapping: Any, above: FieldPath = ()) -> Iterator[tuple[FieldPath, int]]:
    """Yield each name that a field has in files without ids, which were added to the table as they were."""
    for field in mapping:
        for name in field.names:
            yield lower_case((*above, name)), field.field_id
            yield from _mapped_names(field.fields, (*above, name))
