"""Delta and Iceberg folders, which keep superseded files."""

from pathlib import Path

import pyarrow as pa
import pytest

from dboost.errors import DataError
from dboost.storage.sources import open_source
from tests.storage.sources.reading import read_all, write


def test_delta_gives_only_live_rows(tmp_path: Path) -> None:
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"x": [0], "key": ["old"]}), partition_by=["key"])
    live = pa.table({"x": [1, 2, 3, 4], "key": ["007", "a b/c%20", "10", None]})
    deltalake.write_deltalake(tmp_path, live, partition_by=["key"], mode="overwrite")
    assert pa.table(read_all(open_source(tmp_path))).sort_by("x") == live
    for fragment in ("*/*.parquet", "key=old"):
        with pytest.raises(DataError, match="keeps deleted rows"):
            open_source(tmp_path / fragment)


def test_delta_may_allow_deletion_vectors_that_it_does_not_use(tmp_path: Path) -> None:
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(
        tmp_path, pa.table({"x": [1]}), configuration={"delta.enableDeletionVectors": "true"}
    )
    assert read_all(open_source(tmp_path)) == {"x": [1]}


def test_iceberg_is_refused(tmp_path: Path) -> None:
    write(tmp_path / "data" / "a.parquet", {"x": [1]})
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "v1.metadata.json").write_text("{}")
    with pytest.raises(DataError, match=r"Iceberg .* Export"):
        open_source(tmp_path)
    with pytest.raises(DataError, match="keeps deleted rows"):
        open_source(tmp_path / "data")
