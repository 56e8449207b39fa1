"""Zarr stores as zarr itself writes them."""

import datetime as dt
import json
import logging
import pickle
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import zarr

from dboost.errors import DataError
from dboost.storage.sources import open_source
from dboost.training.protocol.source import ReadLimits
from tests.storage.sources.reading import columns_of, read_all

MATRIX = np.arange(600, dtype=np.float32).reshape(100, 6)


def write_group(path: Path, zarr_format: Any = 3) -> zarr.Group:
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("X", data=MATRIX, chunks=(30, 2))
    group.create_array("y", data=np.arange(100) // 50, chunks=(7,), fill_value=0)
    return group


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("memory", [2**10, 2**26])
def test_arrays_align_by_row(tmp_path: Path, zarr_format: int, memory: int) -> None:
    write_group(tmp_path, zarr_format)
    source = open_source(tmp_path)
    assert [column.parent for column in source.columns] == ["X"] * 6 + [None]
    assert read_all(source.slice(13, 95), ["X[5]", "y", "X[0]"], ReadLimits(16, memory)) == {
        "X[5]": MATRIX[13:95, 5].tolist(),
        "y": [0] * 37 + [1] * 45,
        "X[0]": MATRIX[13:95, 0].tolist(),
    }


@pytest.mark.parametrize("memory", [2**10, 2**26])
def test_only_needed_chunks_are_fetched_and_once(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, memory: int
) -> None:
    write_group(tmp_path)
    source, keys, get = open_source(tmp_path), [], zarr.storage.LocalStore.get

    def counting_get(store: Any, key: str, *arguments: Any, **options: Any) -> Any:
        keys.append(key)
        return get(store, key, *arguments, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counting_get)
    if hasattr(zarr.storage.LocalStore, "get_sync"):
        monkeypatch.setattr(zarr.storage.LocalStore, "get_sync", None)
    read_all(source.slice(35, 85), ["X[0]", "X[1]", "X[5]"], ReadLimits(8, memory))
    assert sorted(key for key in keys if "/c/" in key) == ["X/c/1/0", "X/c/1/2", "X/c/2/0", "X/c/2/2"]


@pytest.mark.parametrize(
    "options", [{"shards": (50, 6), "chunks": (10, 3)}, {"zarr_format": 2, "order": "F", "chunks": (9, 6)}]
)
def test_a_bare_array_is_a_table(tmp_path: Path, options: dict[str, Any]) -> None:
    zarr.create_array(tmp_path, data=MATRIX.astype(">f4"), **options)
    assert read_all(open_source(tmp_path)) == {f"x{index}": MATRIX[:, index].tolist() for index in range(6)}


def test_text_times_and_records(tmp_path: Path) -> None:
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("text", shape=(2,), dtype=str)[:] = ["é", ""]
    group.create_array("day", data=np.array(["2024-01-02", "NaT"], "M8[D]"))
    group.create_array("pair", data=np.array([(1, 2.5), (3, 4.5)], [("a", "i4"), ("b", "f8")]))
    group.create_array("cube", data=np.zeros((2, 2, 2)))
    source = open_source(tmp_path)
    assert columns_of(source)["cube"].unreadable == "it has 3 dimensions"
    assert read_all(source) == {
        "day": [dt.datetime(2024, 1, 2), None],
        "pair.a": [1, 3],
        "pair.b": [2.5, 4.5],
        "text": ["é", ""],
    }


def test_zips_and_lists_of_stores(tmp_path: Path) -> None:
    write_group(tmp_path / "a.zarr")
    shutil.make_archive(str(tmp_path / "flat"), "zip", tmp_path / "a.zarr")
    shutil.make_archive(str(tmp_path / "nested"), "zip", tmp_path, "a.zarr")
    for data in (tmp_path, sorted(tmp_path.iterdir())):
        assert read_all(open_source(data))["X[1]"] == MATRIX[:, 1].tolist() * 3


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_metadata_hides_no_rows(tmp_path: Path, zarr_format: int) -> None:
    array = zarr.open_group(tmp_path, mode="w", zarr_format=zarr_format).create_array("x", data=np.arange(2))
    zarr.consolidate_metadata(tmp_path)
    array.append(np.array([2]))
    assert read_all(open_source(tmp_path)) == {"x": [0, 1, 2]}


def test_absent_chunks_are_logged(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> None:
    write_group(tmp_path)
    with caplog.at_level(logging.INFO, "dboost"):
        open_source(tmp_path)
    assert "7 of 15 chunks" in caplog.text


def test_different_lengths_and_widths_are_refused(tmp_path: Path) -> None:
    write_group(tmp_path / "a").create_array("z", data=np.zeros(99))
    with pytest.raises(DataError, match="'X' has 100 rows but 'z' has 99"):
        open_source(tmp_path / "a")
    stores = [tmp_path / "2", tmp_path / "3"]
    for store in stores:
        zarr.create_array(store, data=MATRIX[:, : int(store.name)])
    with pytest.raises(DataError, match=r"2 columns in .* but 3 in"):
        open_source(stores)


def test_a_damaged_or_absent_store_is_named(tmp_path: Path) -> None:
    write_group(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/X/c/1/1").write_bytes(b"damaged")
    source = open_source(tmp_path / "a.zarr")
    with pytest.raises(DataError, match=r"Cannot read .*a\.zarr"):
        read_all(source)
    shutil.rmtree(tmp_path / "a.zarr")
    with pytest.raises(DataError, match=r"a\.zarr cannot be seen"):
        read_all(source)
    assert not (tmp_path / "a.zarr").exists()


def test_pickled_chunks_are_never_decoded(tmp_path: Path) -> None:
    zarr.create_array(tmp_path, shape=(2,), dtype=str, zarr_format=2)
    metadata = json.loads((tmp_path / ".zarray").read_text())
    (tmp_path / ".zarray").write_text(json.dumps(metadata | {"compressor": {"id": "pickle"}}))
    with pytest.raises(DataError, match="is pickled"):
        open_source(tmp_path)


def test_a_small_store_is_decoded_once_and_still_watched(tmp_path, monkeypatch):
    group = zarr.open_group(tmp_path, mode="w")
    group["x"] = np.arange(5000.0)
    source = open_source(tmp_path)
    size = len(pickle.dumps(source))

    def read(start, stop):
        (batch,) = source.slice(start, stop).read(["x"], ReadLimits())
        return batch["x"].to_pylist()

    assert read(0, 2) == [0, 1]
    assert len(pickle.dumps(source)) < size + 1000
    with monkeypatch.context() as patch:
        patch.setattr(zarr.Array, "__getitem__", None)
        assert read(4998, 5000) == [4998, 4999]
    group["x"][:] = 1.0
    with pytest.raises(DataError, match="has changed"):
        read(0, 2)
