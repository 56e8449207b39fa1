"""Paths, folders, globs, URLs and partitions."""

import datetime as dt
import shutil
import traceback
from pathlib import Path
from typing import Any

import fsspec
import numpy as np
import pytest
import zarr

from dboost.errors import DataError
from dboost.storage.sources import open_source
from tests.storage.sources.reading import columns_of, read_all, write


def test_files_come_in_natural_order_without_hidden_ones(tmp_path: Path) -> None:
    for number in (10, 2, 1):
        write(tmp_path / f"part.{number}", {"x": [number]})
    for hidden in ("_metadata", ".part.1.crc", "_temporary/0/part.7"):
        write(tmp_path / hidden, {"x": [-1]})
    for data in (tmp_path, f"{tmp_path}/", tmp_path / "*", tmp_path / "**", f"file://{tmp_path}"):
        assert read_all(open_source(data)) == {"x": [1, 2, 10]}
    assert read_all(open_source([tmp_path / "part.10", tmp_path / "part.1"])) == {"x": [10, 1]}


def test_a_name_may_look_like_a_glob_or_be_a_link(tmp_path: Path) -> None:
    path = write(tmp_path / "real" / "a[1].parquet", {"x": [1]})
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "folder").symlink_to(path.parent)
    (tmp_path / "links" / "file").symlink_to(path)
    assert read_all(open_source(path)) == {"x": [1]}
    assert read_all(open_source(tmp_path / "links")) == {"x": [1, 1]}


def test_a_relative_path_means_the_callers_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    write(tmp_path / "a.parquet", {"x": [1]})
    monkeypatch.chdir(tmp_path)
    source = open_source("a.parquet")
    monkeypatch.chdir("/")
    assert read_all(source) == {"x": [1]}
    assert open_source(source) is source


@pytest.mark.parametrize("typo", ["trian", "trian/a.parquet", "trian/*.parquet"])
def test_a_missing_path_gets_the_nearest_match(tmp_path: Path, typo: str) -> None:
    write(tmp_path / "train" / "a.parquet", {"x": [1]})
    with pytest.raises(DataError, match="Did you mean 'train'"):
        open_source(tmp_path / typo)


@pytest.mark.parametrize("data", [[], "", 3, [[1, 2]], np.zeros(3)])
def test_what_is_not_data_is_refused(data: object) -> None:
    with pytest.raises(DataError):
        open_source(data)


def test_an_empty_folder_is_refused(tmp_path: Path) -> None:
    with pytest.raises(DataError, match="holds no data files"):
        open_source(tmp_path)


def test_partitions_become_typed_columns(tmp_path: Path) -> None:
    write(tmp_path / "zip=007/label=1/city=a%2Fb/day=2024-02-01/p", {"x": [1, 2]})
    write(tmp_path / "zip=10/label=0/city=__HIVE_DEFAULT_PARTITION__/day=2024-02-02/p", {"x": [3]})
    assert read_all(open_source(tmp_path)) == {
        "x": [1, 2, 3],
        "zip": ["007", "007", "10"],
        "label": [1, 1, 0],
        "city": ["a/b", "a/b", None],
        "day": [dt.date(2024, 2, 1)] * 2 + [dt.date(2024, 2, 2)],
    }
    assert read_all(open_source(tmp_path).slice(1, 3), ["label"]) == {"label": [1, 0]}


def test_a_named_partition_is_a_feature_only_where_it_varies(tmp_path: Path) -> None:
    files = [write(tmp_path / f"year={year}" / "p", {"x": [0]}) for year in (2020, 2021)]
    assert columns_of(open_source(files[0].parent))["year"].left_out
    assert not columns_of(open_source(files))["year"].left_out
    assert read_all(open_source(files))["year"] == [2020, 2021]


def test_urls_are_read_through_fsspec(tmp_path: Path) -> None:
    write(tmp_path / "k=1" / "a.parquet", {"x": [1, 2]})
    zarr.create_array(tmp_path / "z", data=np.arange(3))
    shutil.make_archive(str(tmp_path / "z"), "zip", tmp_path / "z")
    fsspec.filesystem("memory").put(str(tmp_path), f"/{tmp_path.name}", recursive=True)
    assert read_all(open_source(f"memory://{tmp_path.name}/k=*/*.parquet")) == {"x": [1, 2], "k": [1, 1]}
    for name in ("z", "z.zip"):
        assert read_all(open_source(f"memory://{tmp_path.name}/{name}")) == {"x0": [0, 1, 2]}


class RefusingFileSystem(fsspec.AbstractFileSystem):
    """Lists one file, and quotes its credentials when that is opened."""

    protocol = "refusing"

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": 1}

    def _open(self, path: str, **options: Any) -> None:
        raise PermissionError(f"denied: {path} with {self.storage_options}")


def test_credentials_stay_out_of_errors() -> None:
    fsspec.register_implementation("refusing", RefusingFileSystem, clobber=True)
    url, options = "refusing://user:hunter2@host/a.parquet?token=hunter3", {"client": {"key": "hunter4"}}
    with pytest.raises(DataError, match=r"refusing://host/a\.parquet as Parquet: denied") as caught:
        open_source(url, options)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))
