"""One table, stored in each of the ways that dboost reads."""

import warnings
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import zarr


def write_parquet(table, path, **options):
    pq.write_table(table, path, **options)
    return path


def write_uneven_files(table, folder):
    """Among them an empty file and one of a single row."""
    folder.mkdir()
    rows = len(table)
    for index, (start, stop) in enumerate(pairwise([0, 1, 1, rows // 50, rows * 4 // 5, rows - 7, rows])):
        pq.write_table(table[start:stop], folder / f"part-{index}.parquet", row_group_size=9973)
    return folder


def write_zarr(arrays, path, zarr_format):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for index, (name, values) in enumerate(arrays.items()):
        if values.dtype == object:
            values = values.astype(np.dtypes.StringDType())
        chunks = (7001 + 3000 * index, *(min(width, 16) for width in values.shape[1:]))
        with warnings.catch_warnings(action="ignore"):  # Zarr calls its text types unstable.
            group.create_array(name, data=values, chunks=chunks)
    return path


def contents_of(folder):
    """Every path below the folder, with the bytes of each file."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def arrays_of(table):
    return {name: table[name].to_numpy() for name in table.column_names}
