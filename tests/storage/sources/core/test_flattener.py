"""Stored types become the same flat columns, in memory and from Parquet."""

import datetime as dt
import json
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from dboost.errors import DataError
from dboost.storage.sources import open_source
from dboost.training.protocol.source import ReadLimits, Source
from tests.storage.sources.reading import read_all, write

RoundStarter = Callable[[pa.Table], Source]


@pytest.fixture(params=["memory", "parquet"])
def opened(request: pytest.FixtureRequest, tmp_path: Path) -> RoundStarter:
    return lambda table: open_source(table if request.param == "memory" else write(tmp_path / "a", table))


def test_scalars_get_plain_types(opened: RoundStarter) -> None:
    stored = {
        "decimal": pa.array([Decimal("0.07"), Decimal("-1.15")]),
        "half": pa.array(np.array([0.5, 2], np.float16)),
        "large": pa.array(["a", None], pa.large_string()),
        "fixed": pa.array([b"ab", b"cd"], pa.binary(2)),
        "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
        "wait": pa.array([dt.timedelta(seconds=1), None]),
    }
    source = opened(pa.table(stored))
    assert [column.type for column in source.columns[:4]] == [
        pa.float64(),
        pa.float32(),
        pa.string(),
        pa.binary(),
    ]
    assert read_all(source) == {
        "decimal": [0.07, -1.15],
        "half": [0.5, 2.0],
        "large": ["a", None],
        "fixed": [b"ab", b"cd"],
        "unsigned": [2**64 - 1, 0],
        "wait": [dt.timedelta(seconds=1), None],
    }


def test_lists_and_structs_are_taken_apart(opened: RoundStarter) -> None:
    stored = {
        "v": [None, [1, 2], [3, None]],
        "words": [["a"], ["b"], None],
        "s": [{"a": 1, "in": {"b": [0.5]}}, None, {"a": 3, "in": None}],
    }
    source = opened(pa.table(stored))
    assert [column.parent for column in source.columns] == ["v", "v", "words", "s", "s"]
    assert (
        read_all(source, limits=ReadLimits(batch_rows=1))
        == read_all(source)
        == {
            "v[0]": [None, 1, 3],
            "v[1]": [None, 2, None],
            "words[0]": ["a", "b", None],
            "s.a": [1, None, 3],
            "s.in.b[0]": [0.5, None, None],
        }
    )
    assert read_all(source.slice(1, 3), ["s.a", "v[1]"]) == {"s.a": [None, 3], "v[1]": [2, None]}


def test_a_list_of_another_length_names_its_row(opened: RoundStarter) -> None:
    source = opened(pa.table({"v": [[1, 2], [3, 4], [5]]}))
    with pytest.raises(DataError, match=r"'v', row 2 of .* has 1 elements"):
        read_all(source.slice(1, 3))


def test_other_nesting_is_unreadable(opened: RoundStarter) -> None:
    pairs = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))
    source = opened(pa.table({"pairs": pairs, "deep": [[[1]]], "x": [1]}))
    assert read_all(source) == {"x": [1]}
    with pytest.raises(DataError, match=r"'pairs' .* it is a map"):
        read_all(source, ["pairs"])


def test_spark_vectors_are_named_and_zero_where_sparse(opened: RoundStarter) -> None:
    vectors = [
        {"type": 0, "size": 3, "indices": [2], "values": [7.0]},
        None,
        {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]},
        {"type": 0, "size": 3, "indices": [], "values": []},
    ]
    attributes = {"numeric": [{"name": "age", "idx": 0}], "binary": [{"name": "y", "idx": 2}]}
    notes = json.dumps({"fields": [{"name": "v", "metadata": {"ml_attr": {"attrs": attributes}}}]})
    table = pa.table(
        {"v": vectors, "y": [0] * 4}, metadata={"org.apache.spark.sql.parquet.row.metadata": notes}
    )
    assert read_all(opened(table)) == {
        "age": [0, None, 1, 0],
        "v[1]": [0, None, 2, 0],
        "v[y]": [7, None, 3, 0],
        "y": [0] * 4,
    }


def test_a_repeated_name_is_refused(opened: RoundStarter) -> None:
    with pytest.raises(DataError, match=r"Two columns .* 's\.a'"):
        opened(pa.table({"s": [{"a": 1}], "s.a": [2]}))
