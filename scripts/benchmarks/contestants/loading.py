"""Parquet to the arrays that the peers train on, with as little copying as they allow."""

from operator import getitem
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, wait

from benchmarks.data.sparse import read_sparse
from benchmarks.data.synthetic import TARGET

TRANSPOSE_ROWS = 4096  # Few enough to turn columns into rows inside the CPU's cache.


def list_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def categorical_features(folder: Path) -> list[bool]:
    if not list_files(folder):
        return []
    schema = pq.read_schema(list_files(folder)[0])
    return [pa.types.is_dictionary(field.type) for field in schema if field.name != TARGET]


def _as_codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(column.type):
        return column
    return pa.chunked_array([chunk.indices.cast(pa.float32()) for chunk in column.chunks])


def to_matrix(features: pa.Table, out: np.ndarray | None = None) -> np.ndarray:
    """Return the table as a row-major float32 array of shape (rows, features). Categories become codes."""
    if not isinstance(features, pa.Table):  # Sparse.
        return features
    features = pa.table([_as_codes(column) for column in features.columns], features.column_names)
    has_nulls = any(column.null_count for column in features.columns)
    matrix = np.empty(features.shape, np.float32) if out is None else out
    start = 0
    for batch in features.to_batches(TRANSPOSE_ROWS):
        matrix[start : start + len(batch)] = batch.to_tensor(null_to_nan=has_nulls).to_numpy()
        start += len(batch)
    return matrix


def read_arrays(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """Return features (rows, features) and labels (rows,), holding one file at a time beside them."""
    features, labels = np.empty(_shape(files), np.float32), []
    start = 0
    for file in files:
        table = pq.ParquetFile(file).read()
        to_matrix(table.drop_columns(TARGET), out=features[start : start + len(table)])
        labels.append(table[TARGET].to_numpy())
        start += len(table)
    return features, np.concatenate(labels, dtype=np.float32)


def read_folder(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    return read_sparse(folder) or read_arrays(list_files(folder))


def read_dask_arrays(files: list[Path], client: Client) -> tuple[da.Array, da.Array]:
    """Return features and labels with one equal chunk on each worker, read by that worker."""
    workers = list(client.nthreads())
    chunks = [_read_on(worker, files[index :: len(workers)], client) for index, worker in enumerate(workers)]
    features, labels = client.persist([da.concatenate(arrays) for arrays in zip(*chunks, strict=True)])
    wait([features, labels])
    return features, labels


def _read_on(worker: str, files: list[Path], client: Client) -> tuple[da.Array, da.Array]:
    shape = _shape(files)
    arrays = client.submit(read_arrays, files, workers=[worker])
    features, labels = (client.submit(getitem, arrays, part, workers=[worker]) for part in (0, 1))
    return da.from_delayed(features, shape, np.float32), da.from_delayed(labels, shape[:1], np.float32)


def _shape(files: list[Path]) -> tuple[int, int]:
    footers = [pq.read_metadata(file) for file in files]
    return sum(footer.num_rows for footer in footers), footers[0].num_columns - 1
