"""A real table as a speed workload: some rows are held out, and the others repeated to the wanted number."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.data.files import count_files, ensure_folder, write_parts
from benchmarks.data.synthetic import TARGET, WARM_UP_ROWS, name_columns
from benchmarks.data.workloads import Workload

TEST_SHARE = 0.2
MOST_CLASSES = 100


def repeat_table(
    data_dir: Path, workload: Workload, file: Path, target: str
) -> tuple[Workload, dict[str, Path]]:
    """Return the workload with the table's shape, and the folder of each split."""
    table = _read(file, target)
    workload = replace(workload, features=table.num_columns - 1, classes=len(table[TARGET].unique()))
    order = np.random.default_rng(0).permutation(len(table))
    test, train = np.split(order, [int(len(table) * TEST_SHARE)])
    splits = {"warm-up": train[:WARM_UP_ROWS], "train": np.resize(train, workload.rows), "test": test}
    digest = hashlib.sha256(file.read_bytes() + target.encode()).hexdigest()[:8]
    return workload, {
        split: ensure_folder(
            data_dir / f"{split}-{len(rows)}-{file.stem}-{digest}", partial(_write, table, rows)
        )
        for split, rows in splits.items()
    }


def _read(file: Path, target: str) -> pa.Table:
    table = pq.read_table(file)
    if target not in table.column_names:
        raise click.UsageError(f"{file} has no column {target!r}.")
    table = table.filter(table[target].is_valid())
    classes, labels = np.unique(table[target].to_numpy(), return_inverse=True)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise click.UsageError(f"The target needs 2 to {MOST_CLASSES} classes, not {len(classes):,}.")
    features = [_feature(column) for column in table.drop_columns(target).columns]
    return pa.table(name_columns(features) | {TARGET: labels.astype(np.int8)})


def _feature(column: pa.ChunkedArray) -> pa.Array:
    """Text gets one dictionary for all files, so that the peers can take its codes as they are."""
    values = column.combine_chunks()
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if pa.types.is_primitive(values.type):
        return values.cast(pa.float32(), safe=False)
    return pc.dictionary_encode(values.cast(pa.string()))


def _write(table: pa.Table, rows: np.ndarray, folder: Path) -> None:
    parts = np.array_split(rows, count_files(len(rows), table.num_columns - 1))
    write_parts(map(table.take, parts), folder)
