"""Reads Parquet into the arrays that the peers train on, with as little copying as they allow."""

from operator import getitem
from pathlib import Path

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, wait

from benchmarks.data.sparse import read_sparse
from benchmarks.data.synthetic import TARGET, WEIGHT

SIDE_COLUMNS = {TARGET: "label", WEIGHT: "weight"}  # Each comes with the peers' keyword for it.
TRANSPOSE_ROWS = 4096  # A batch of this size stays in the CPU's cache while its columns become rows.


def list_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def categorical_features(folder: Path) -> list[bool]:
    if not list_files(folder):
        return []
    schema = pq.read_schema(list_files(folder)[0])
    return [pa.types.is_dictionary(field.type) for field in schema if field.name not in SIDE_COLUMNS]


def _as_codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_dictionary(column.type):
        return column
    return pa.chunked_array([chunk.indices.cast(pa.float32()) for chunk in column.chunks])


def to_matrix(features: pa.Table, out: np.ndarray | None = None) -> np.ndarray:
    """Return the table as a row-major float32 array of shape (rows, features). Categories become codes."""
    if not isinstance(features, pa.Table):  # The peers take a sparse matrix as it is.
        return features
    features = pa.table([_as_codes(column) for column in features.columns], features.column_names)
    has_nulls = any(column.null_count for column in features.columns)
    matrix = np.empty(features.shape, np.float32) if out is None else out
    start = 0
    for batch in features.to_batches(TRANSPOSE_ROWS):
        matrix[start : start + len(batch)] = batch.to_tensor(null_to_nan=has_nulls).to_numpy()
        start += len(batch)
    return matrix


def read_arrays(files: list[Path]) -> dict[str, np.ndarray]:
    """Return the arrays "data", "label" and perhaps "weight", holding one file at a time beside them."""
    arrays = {keyword: np.empty(shape, np.float32) for keyword, shape in _shapes(files).items()}
    start = 0
    for file in files:
        table = pq.ParquetFile(file).read()
        rows = slice(start, start + len(table))
        to_matrix(features_of(table), out=arrays["data"][rows])
        for name in SIDE_COLUMNS.keys() & table.column_names:
            arrays[SIDE_COLUMNS[name]][rows] = table[name].to_numpy()
        start = rows.stop
    return arrays


def features_of(table: pa.Table) -> pa.Table:
    return table.drop_columns([name for name in SIDE_COLUMNS if name in table.column_names])


def read_folder(folder: Path) -> dict[str, np.ndarray]:
    if sparse := read_sparse(folder):
        return {"data": sparse[0], "label": sparse[1]}
    return read_arrays(list_files(folder))


def read_dask_arrays(files: list[Path], client: Client) -> dict[str, da.Array]:
    """Return what `read_arrays` does, with one equal chunk on each worker, read by that worker."""
    workers = list(client.nthreads())
    chunks = [_read_on(worker, files[index :: len(workers)], client) for index, worker in enumerate(workers)]
    arrays = client.persist([da.concatenate([chunk[keyword] for chunk in chunks]) for keyword in chunks[0]])
    wait(arrays)
    return dict(zip(chunks[0], arrays, strict=True))


def _read_on(worker: str, files: list[Path], client: Client) -> dict[str, da.Array]:
    arrays = client.submit(read_arrays, files, workers=[worker])
    return {
        keyword: da.from_delayed(client.submit(getitem, arrays, keyword, workers=[worker]), shape, np.float32)
        for keyword, shape in _shapes(files).items()
    }


def _shapes(files: list[Path]) -> dict[str, tuple[int, ...]]:
    footers = [pq.read_metadata(file) for file in files]
    rows, names = sum(footer.num_rows for footer in footers), footers[0].schema.names
    sides = {keyword: (rows,) for name, keyword in SIDE_COLUMNS.items() if name in names}
    return {"data": (rows, len(names) - len(sides)), **sides}
