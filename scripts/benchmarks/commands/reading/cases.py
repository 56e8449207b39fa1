"""One table in each form that dboost reads, with the way that form's own library reads it."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import scipy.sparse
import zarr

from benchmarks.data.synthetic import TARGET

BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Case:
    data: object
    read_bare: Callable[[], object]
    reopen: Callable[[], object] | None = None
    """For data that can be read only once, this makes it anew for each pass."""
    selection: dict[str, str] = field(default_factory=dict)


def drain(batches: Iterable[object]) -> None:
    deque(batches, maxlen=0)


def _slices(rows: int) -> list[slice]:
    return [slice(start, start + BATCH_ROWS) for start in range(0, rows, BATCH_ROWS)]


def _matrix(table: pa.Table) -> np.ndarray:
    return np.column_stack(table.drop_columns(TARGET).columns)


def _parquet(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "table.parquet")
    return Case(path, lambda: drain(pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False)))


def _zarr(arrays: dict[str, np.ndarray], path: Path) -> Case:
    group = zarr.open_group(path, mode="w")
    for name, values in arrays.items():
        group.create_array(name, data=values, chunks=(BATCH_ROWS, *values.shape[1:]))

    def read_bare() -> None:
        for _, array in zarr.open_group(path, mode="r").arrays():
            drain(array[rows] for rows in _slices(array.shape[0]))

    return Case(path, read_bare)


def _zarr_columns(table: pa.Table, folder: Path) -> Case:
    return _zarr({name: table[name].to_numpy() for name in table.column_names}, folder / "columns.zarr")


def _zarr_matrix(table: pa.Table, folder: Path) -> Case:
    return _zarr({"x": _matrix(table), TARGET: table[TARGET].to_numpy()}, folder / "matrix.zarr")


def _pandas(table: pa.Table, folder: Path) -> Case:
    frame = table.to_pandas()
    return Case(frame, lambda: pa.Table.from_pandas(frame, nthreads=1).to_batches(BATCH_ROWS))


def _arrow(table: pa.Table, folder: Path) -> Case:
    return Case(table, lambda: table.to_batches(BATCH_ROWS))


def _dataset(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "dataset.parquet")
    dataset = ds.dataset(path)
    return Case(dataset, lambda: drain(dataset.to_batches(batch_size=BATCH_ROWS, use_threads=False)))


def _lazy_frame(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "polars.parquet", row_group_size=4 * BATCH_ROWS)
    query = pl.scan_parquet(path)
    return Case(query, lambda: drain(x.to_arrow() for x in query.collect_batches(chunk_size=BATCH_ROWS)))


def _duckdb(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "duckdb.parquet", row_group_size=4 * BATCH_ROWS)
    relation = duckdb.connect().read_parquet(str(path))
    return Case(relation, lambda: drain(relation.to_arrow_reader(BATCH_ROWS)))


def _stream(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "stream.parquet")

    def reopen() -> pa.RecordBatchReader:
        batches = pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False)
        return pa.RecordBatchReader.from_batches(table.schema, batches)

    return Case(None, lambda: drain(reopen()), reopen)


def _sparse(table: pa.Table, folder: Path) -> Case:
    dense = _matrix(table)
    matrix = scipy.sparse.csr_array(dense * (dense > 1.3))  # About a tenth of the entries stay.
    return Case(matrix, lambda: drain(matrix[rows].toarray(order="F") for rows in _slices(len(table))))


def _dask(table: pa.Table, folder: Path) -> Case:
    pq.write_table(table, path := folder / "frame.parquet", row_group_size=4 * BATCH_ROWS)
    frame = dd.read_parquet(path, split_row_groups=True)
    return Case(frame, frame.compute)


def _csv(table: pa.Table, folder: Path) -> Case:
    pyarrow.csv.write_csv(table, path := folder / "table.csv")
    return Case(path, lambda: drain(duckdb.read_csv(str(path)).to_arrow_reader(BATCH_ROWS)))


CASES = {
    "parquet": _parquet,
    "zarr-1d": _zarr_columns,
    "zarr-2d": _zarr_matrix,
    "pandas": _pandas,
    "arrow": _arrow,
    "arrow-dataset": _dataset,
    "arrow-stream": _stream,
    "lazyframe": _lazy_frame,
    "duckdb": _duckdb,
    "sparse": _sparse,
    "dask": _dask,
    "csv": _csv,
}
