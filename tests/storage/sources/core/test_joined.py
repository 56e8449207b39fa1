"""Columns beside a table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dboost.errors import DataError
from dboost.storage.sources import Beside, open_source
from tests.storage.sources.reading import read_all

FEATURES = np.arange(3.0).reshape(3, 1)


@pytest.mark.parametrize("labels", [["a", "b", "a"], [3, 1, 2], [True, False, True]])
@pytest.mark.parametrize(
    "kind",
    [
        list,
        np.array,
        pd.Categorical,
        pa.array,
        lambda values: pd.Series(values, index=[2, 1, 0]),
        lambda values: pa.chunked_array([values[:1], values[1:]]),
    ],
)
def test_values_of_any_kind_align_by_row_number(kind, labels):
    source = open_source(Beside(FEATURES, {"y": kind(labels)}))
    assert read_all(source.slice(1, 3), ["y", "x0"]) == {"y": labels[1:], "x0": [1, 2]}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"y": [1, 2]}, "3 rows .* but 2"),
        ({"y": FEATURES}, "one value a row"),
        ({"x0": [1, 2, 3]}, "already"),
    ],
)
def test_values_that_do_not_fit_are_refused(extra, message):
    with pytest.raises(DataError, match=message):
        open_source(Beside(FEATURES, extra))
