"""Arrow, pandas, Polars and NumPy."""

import pickle
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dboost.storage.sources import open_source
from dboost.training.protocol.source import ReadLimits
from tests.storage.sources.reading import columns_of, read_all


def test_pandas_columns_keep_their_values() -> None:
    columns = {
        0: [1.5, 2.5],
        "count": pd.array([1, None], "Int64"),
        "flag": pd.array([None, True], "boolean"),
        "kind": pd.Categorical([7, None]),
        "text": ["a", None],
        "sparse": pd.arrays.SparseArray([0, 4]),
        "mixed": pd.array([1, "a"], object),
    }
    source = open_source(pd.DataFrame(columns, index=pd.Index([8, 9], name="id")))
    assert read_all(source) == {
        "0": [1.5, 2.5],
        "count": [1, None],
        "flag": [None, True],
        "kind": [7, None],
        "text": ["a", None],
        "sparse": [0, 4],
        "id": [8, 9],
    }
    assert columns_of(source)["mixed"].unreadable == "it mixes values of the types int, str"
    assert columns_of(source)["id"].left_out
    assert pa.types.is_dictionary(columns_of(source)["kind"].type)


def test_polars_columns_keep_their_values() -> None:
    polars = pytest.importorskip("polars")
    text = ["long enough to lie outside its view", None, "b"]
    kinds = polars.Series(text, dtype=polars.Categorical)
    source = open_source(polars.DataFrame({"text": text, "kind": kinds, "v": [[word] for word in text]}))
    assert read_all(source) == {"text": text, "kind": text, "v[0]": text}
    assert read_all(source.slice(1, 3))["text"] == text[1:]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f4", ">i8", "f2", "?", "U3", "O"])
def test_numpy_columns_are_numbered(order: Any, dtype: str) -> None:
    matrix = np.arange(12).reshape(4, 3).astype(dtype, order=order)
    values = read_all(open_source(matrix).slice(1, 4), ["x2", "x0"], ReadLimits(batch_rows=2))
    assert values == {"x2": matrix[1:, 2].tolist(), "x0": matrix[1:, 0].tolist()}


def test_masked_values_are_missing() -> None:
    assert read_all(open_source(np.ma.masked_equal([[1, 2], [3, 1]], 1))) == {
        "x0": [None, 3],
        "x1": [2, None],
    }


def test_numbers_are_not_copied() -> None:
    numbers = np.arange(100.0)
    for data in (pa.record_batch({"x": numbers}), pd.DataFrame({"x": numbers}, copy=False)):
        (batch,) = open_source(data).read(["x"], ReadLimits())
        assert np.shares_memory(batch["x"].to_numpy(), numbers)


def test_a_pickled_slice_holds_only_its_rows() -> None:
    texts = [f"long enough to lie outside its view {row}" for row in range(20_000)]
    table = pa.table({"x": np.arange(20_000), "text": texts, "view": pa.array(texts, pa.string_view())})
    for data in (table, np.zeros((20_000, 3))):
        assert len(pickle.dumps(open_source(data).slice(10_000, 10_010))) < 5000
    assert read_all(open_source(table).slice(10_000, 10_010))["view"] == texts[10_000:10_010]
