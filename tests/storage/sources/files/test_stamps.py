"""Data that changes is noticed at the next read, and has another fingerprint."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import zarr

from dboost.errors import DataError
from dboost.storage.sources import open_source
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.tables.arrow_datasets import open_parquet_dataset
from dboost.storage.sources.zarr import changes as zarr_watches
from dboost.training.protocol.source import ReadLimits
from tests.files import write_zarr
from tests.storage.sources.reading import read_all, write


def aged(folder):
    """A file's clock is coarse, so what a test rewrites at once might keep its time."""
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))
    return folder


@pytest.mark.parametrize("rows", [10, 100_000])
@pytest.mark.parametrize("truncate", [False, True])
def test_a_changed_parquet_file_is_named(rows, truncate, tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(rows)}, compression="none")
    source = open_source(aged(tmp_path))
    assert source.fingerprint == open_source(tmp_path).fingerprint != source.slice(0, 5).fingerprint
    write(path, {"x": np.arange(rows)[::-1]}, compression="none")
    assert source.fingerprint != open_source(tmp_path).fingerprint
    if truncate:
        os.truncate(path, 50)
    with pytest.raises(DataError, match=r"a\.parquet has changed"):
        next(source.read(["x"], ReadLimits()))


def test_a_change_during_a_read_is_noticed(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(100_000)})
    batches = open_source(aged(tmp_path)).read(["x"], ReadLimits(batch_rows=1000))
    next(batches)
    os.utime(path)
    with pytest.raises(DataError, match=r"a\.parquet has changed"):
        list(batches)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("change", ["chunk", "length", "length of many chunks"])
def test_a_changed_zarr_array_is_named(change, zarr_format, tmp_path, monkeypatch):
    if "many" in change:
        monkeypatch.setattr(zarr_watches, "_MOST_WATCHED_CHUNKS", 0)
    path = aged(write_zarr({"x": np.arange(9.0)}, tmp_path / "a.zarr", zarr_format))
    source, array = open_source(path), zarr.open_array(path / "x", mode="r+")
    before = source.fingerprint
    assert read_all(source)
    if change == "chunk":
        array[3] = -1
    else:
        array.resize((12,))
    assert open_source(path).fingerprint != before
    with pytest.raises(DataError, match=r"a\.zarr/x\S* has changed"):
        read_all(source)


def test_data_in_memory_has_no_fingerprint():
    assert open_source(pa.table({"x": [1]})).fingerprint is None


def test_a_datasets_partitioning_is_part_of_its_fingerprint(tmp_path):
    write(tmp_path / "1" / "2" / "a.parquet", {"x": np.arange(3)})
    first, again, swapped = (
        open_parquet_dataset(ds.dataset(tmp_path, partitioning=list(names)), Scope()).fingerprint
        for names in ("ab", "ab", "ba")
    )
    assert first == again != swapped
