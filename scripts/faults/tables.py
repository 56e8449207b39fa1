"""The jobs' data as Delta and Iceberg tables, from which every seventh row has been deleted."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.data.delta import WITH_VECTORS, delete_from_delta
from benchmarks.data.iceberg import create_iceberg, delete_from_iceberg, load_iceberg


def open_table(form: str, folder: Path) -> object:
    """Return a table's folder, or its library's object if the form is such as "delta object"."""
    kind, _, wants_object = form.partition(" ")
    if not (path := folder / kind).exists():
        _write_table(kind, folder)
    if not wants_object:
        return path
    return DeltaTable(path) if kind == "delta" else load_iceberg(path)


def _write_table(form: str, folder: Path) -> None:
    rows = pq.read_table(folder / "data")
    deleted = np.arange(0, len(rows), 7)
    if form == "delta":
        write_deltalake(folder / form, rows, partition_by=["grade"], configuration=WITH_VECTORS)
        delete_from_delta(folder / form, deleted)
    else:
        (table := create_iceberg(folder / form, rows.schema, "grade")).append(rows)
        delete_from_iceberg(table, deleted)
