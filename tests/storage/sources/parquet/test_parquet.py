"""Parquet files: slices, drift, damage and memory."""

import datetime as dt
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dboost.errors import DataError, StorageError
from dboost.storage.sources import open_source
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.source import ReadLimits
from tests.spilling import spilled_bytes
from tests.storage.sources.reading import read_all, write


def test_any_slice_has_its_rows(tmp_path: Path) -> None:
    table = pa.table({"x": np.arange(100), "text": [f"t{row % 7}" for row in range(100)]})
    for index, (start, stop) in enumerate([(0, 3), (3, 3), (3, 70), (70, 100)]):
        write(tmp_path / f"{index}.parquet", table[start:stop], row_group_size=11)
    source = open_source(tmp_path)
    for start, stop in np.sort(np.random.default_rng(0).integers(0, 101, (20, 2))).tolist():
        values = read_all(source.slice(start, stop), ["text", "x"], ReadLimits(batch_rows=16))
        assert values == table[start:stop].to_pydict()
    assert read_all(source.slice(10, 90).slice(55, 65))["x"] == list(range(65, 75))
    assert source.slice(10, 90).locate(62) == f"row 2 of {tmp_path / '3.parquet'}"
    assert b"3.parquet" not in pickle.dumps(source.slice(0, 70))
    assert sum(batch.num_rows for batch in source.read([], ReadLimits())) == 100
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_all, [source] * 4)) == [table.to_pydict()] * 4


def test_tiny_files_are_joined_and_text_stays_encoded(tmp_path: Path) -> None:
    for index in range(30):
        write(tmp_path / f"{index}.parquet", {"text": [f"t{index}", None, "all"]})
    (batch,) = open_source(tmp_path).read(["text"], ReadLimits())
    assert pa.types.is_dictionary(batch["text"].type)
    assert batch["text"].to_pylist() == [text for index in range(30) for text in (f"t{index}", None, "all")]


def test_unique_text_builds_no_growing_dictionary(tmp_path: Path) -> None:
    texts = [f"identifier-{row:020}" for row in range(100_000)]
    source = open_source(write(tmp_path / "a", {"id": texts}))
    assert max(batch.nbytes for batch in source.read(["id"], ReadLimits(batch_rows=1000))) < 100_000
    assert read_all(source) == {"id": texts}


def test_delta_encoded_text_is_read(tmp_path: Path) -> None:
    path = write(
        tmp_path / "a", {"text": ["ab", "ac"]}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    )
    assert read_all(open_source(path)) == {"text": ["ab", "ac"]}


def test_schemas_may_drift(tmp_path: Path) -> None:
    write(
        tmp_path / "0",
        {"n": [1, 2**60], "text": pa.nulls(2), "kind": pa.array(["a", "b"]).dictionary_encode()},
    )
    write(tmp_path / "1", {"kind": ["c"], "text": ["t"], "n": [0.5], "added": [True]})
    write(tmp_path / "2", {"n": pa.array([], pa.string())})
    write(tmp_path / "3", {"n": [7]})
    assert read_all(open_source(tmp_path)) == {
        "n": [1.0, 2.0**60, 0.5, 7.0],
        "text": [None, None, "t", None],
        "kind": ["a", "b", "c", None],
        "added": [None, None, True, None],
    }


@pytest.mark.parametrize(("first", "second"), [([1], ["a"]), ([[1, 2]], [[1.0, 2.0, 3.0]])])
def test_a_conflict_names_both_files(tmp_path: Path, first: list[Any], second: list[Any]) -> None:
    write(tmp_path / "one", {"x": first, "y": [1]})
    write(tmp_path / "two", {"x": second, "y": [2]})
    source = open_source(tmp_path)
    with pytest.raises(DataError, match=r"/one but .*/two"):
        read_all(source, [source.columns[0].name])
    assert read_all(source) == {"y": [1, 2]}


def test_int96_reaches_the_year_9999(tmp_path: Path) -> None:
    times = [dt.datetime(9999, 12, 31)]
    path = write(tmp_path / "a", {"t": times}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_all(open_source(path)) == {"t": times}


def test_a_pandas_index_is_left_out(tmp_path: Path) -> None:
    frame = pd.DataFrame({"x": [1, 2, 3], "key": list("abc")})
    frame.set_index("key").to_parquet(tmp_path / "named")
    frame.iloc[[2, 0, 1]].to_parquet(tmp_path / "shuffled")
    for name, index in [("named", "key"), ("shuffled", "__index_level_0__")]:
        assert [column.name for column in open_source(tmp_path / name).columns if column.left_out] == [index]


def test_damaged_and_absent_files_are_named(tmp_path: Path) -> None:
    path = write(tmp_path / "a.parquet", {"x": np.arange(1000)}, write_page_checksum=True)
    source, stored = open_source(tmp_path), path.read_bytes()
    path.write_bytes(stored[:500] + bytes(100) + stored[600:])
    with pytest.raises(DataError, match=r"Cannot read .*a\.parquet"):
        read_all(open_source(tmp_path))
    path.write_bytes(stored[:-20])
    with pytest.raises(DataError, match=r"Cannot read .*a\.parquet"):
        open_source(tmp_path)
    write(path, {"x": [1]})
    with pytest.raises(DataError, match=r"a\.parquet has changed"):
        read_all(source)
    path.unlink()
    with pytest.raises(DataError, match=r"a\.parquet cannot be seen .* shared file system"):
        read_all(source)


def test_a_wide_row_group_goes_through_scratch(tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    columns = {f"c{index}": random.random(20_000) for index in range(12)}
    table = pa.table({"text": random.choice(["a", "b"], 20_000), **columns})
    source = open_source(write(tmp_path / "a", table)).slice(700, 19_000)
    scratch = tmp_path / "scratch"
    limits = ReadLimits(memory=2**21, scratch=str(scratch))
    with pytest.raises(StorageError, match="scratch"):
        read_all(source, limits=limits)
    scratch.mkdir()
    assert read_all(source, limits=limits) == table[700:19_000].to_pydict()
    before = pa.total_allocated_bytes()
    batches = source.read(table.column_names, limits)
    next(batches)
    assert pa.total_allocated_bytes() - before < limits.memory
    assert spilled_bytes(scratch) > 0
    del batches
    assert spilled_bytes(scratch) == 0


def test_reading_imports_nothing_heavy(tmp_path: Path) -> None:
    columns = {"list": [[1, 2], None], "struct": [{"a": "b"}, None], "price": [Decimal("1.5"), None]}
    write(tmp_path / "k=a" / "n=1" / "p", columns)
    write(tmp_path / "k=b" / "n=2" / "p", {"price": [1]})
    script = (
        "import sys; from dboost.storage.sources import open_source;"
        "from dboost.training.protocol.source import ReadLimits; source = open_source(sys.argv[1]);"
        "list(source.read([column.name for column in source.columns], ReadLimits()));"
        "print({'pandas', 'zarr', 'xarray', 'pyarrow.dataset', 'distributed', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


def test_a_source_counts_the_row_groups_of_its_rows(tmp_path):
    for name, group_rows in (("a", 25), ("b", 100)):
        pq.write_table(pa.table({"x": range(100)}), tmp_path / f"{name}.parquet", row_group_size=group_rows)
    source = open_source(str(tmp_path))
    assert (source.row_groups, source.slice(50, 200).row_groups) == (5, 3)


def test_threads_part_at_row_groups_that_are_near(tmp_path):
    pq.write_table(pa.table({"x": np.arange(40_000)}), tmp_path / "a.parquet", row_group_size=10_500)
    partition = Partition("train", open_source(tmp_path).slice(100, 40_000), first_row=100)
    assert [part.first_row for part in partition.split(4)] == [100, 10_500, 21_000, 31_500]
    assert [len(part.rows) for part in partition.of_rows(range(100, 10_100)).split(2)] == [5000, 5000]


def test_a_short_wide_row_group_is_decoded_in_blocks_without_a_disk(tmp_path):
    matrix = np.random.default_rng(0).random((30, 40_000))
    pq.write_table(pa.table({f"x{index}": x for index, x in enumerate(matrix)}), tmp_path / "a.parquet")
    limits = ReadLimits(memory=64 * 2**20, scratch=str(tmp_path / "absent"))
    batches = open_source(tmp_path).slice(7, 39_000).read([f"x{index}" for index in range(30)], limits)
    np.testing.assert_array_equal(pa.Table.from_batches(batches).to_pandas().T, matrix[:, 7:39_000])
