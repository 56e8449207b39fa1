"""The table with deleted rows as Delta and as Iceberg, and as Parquet under a filter."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.commands.reading.cases import BATCH_ROWS, Case, drain

_FILES, _DELETED_SHARE = 8, 0.02


def _in_commits(table: pa.Table) -> tuple[list[pa.Table], np.ndarray]:
    """Return the rows of each commit with ids, and the ids to delete."""
    numbered, step = table.add_column(0, "id", pa.array(np.arange(len(table)))), -(-len(table) // _FILES)
    deleted = np.flatnonzero(np.random.default_rng(0).random(len(table)) < _DELETED_SHARE)
    return [numbered[start : start + step] for start in range(0, len(table), step)], deleted


def _delta_object(table: pa.Table, folder: Path) -> Case:
    from deltalake import DeltaTable, write_deltalake

    from benchmarks.data.delta import WITH_VECTORS, delete_from_delta

    if not (path := folder / "delta").exists():
        commits, deleted = _in_commits(table)
        for rows in commits:
            write_deltalake(path, rows, mode="append", configuration=WITH_VECTORS)
        delete_from_delta(path, deleted)
    stored = DeltaTable(path)
    return Case(stored, lambda: drain(stored.scan()))


def _delta(table: pa.Table, folder: Path) -> Case:
    from deltalake import DeltaTable

    _delta_object(table, folder)
    return Case(folder / "delta", lambda: drain(DeltaTable(folder / "delta").scan()))


def _iceberg_object(table: pa.Table, folder: Path) -> Case:
    from benchmarks.data.iceberg import create_iceberg, delete_from_iceberg, load_iceberg

    if not (path := folder / "iceberg").exists():
        commits, deleted = _in_commits(table)
        written = create_iceberg(path, commits[0].schema)
        for rows in commits:
            written.append(rows)
        delete_from_iceberg(written, deleted)
    stored = load_iceberg(path)
    return Case(stored, lambda: drain(stored.scan().to_arrow_batch_reader()))


def _iceberg(table: pa.Table, folder: Path) -> Case:
    from benchmarks.data.iceberg import load_iceberg

    _iceberg_object(table, folder)
    path = folder / "iceberg"
    return Case(path, lambda: drain(load_iceberg(path).scan().to_arrow_batch_reader()))


def _filtered(table: pa.Table, folder: Path) -> Case:
    """Half of the rows of every row group pass, so statistics do not help."""
    pq.write_table(table, path := folder / "filtered.parquet")
    name = table.column_names[0]
    scan = {"filter": ds.field(name) > 0, "batch_size": BATCH_ROWS, "use_threads": False}
    return Case(
        path,
        lambda: drain(ds.dataset(path).to_batches(**scan)),
        selection={"where": f'"{name}" > 0'},
    )


TABLE_CASES = {
    "delta": _delta,
    "delta-object": _delta_object,
    "iceberg": _iceberg,
    "iceberg-object": _iceberg_object,
    "where": _filtered,
}
