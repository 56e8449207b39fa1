"""Predicting on pandas frames of numbers, which are scored without being opened as a source."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dboost
from dboost.api import matrix_prediction


@pytest.fixture(scope="module")
def frame():
    frame = pd.DataFrame(np.random.default_rng(0).normal(0, 3, (5000, 6)), columns=list("abcdef"))
    return frame.assign(c=frame["c"].mask(frame["d"] > 2))


@pytest.fixture(scope="module")
def model(frame):
    return dboost.train(frame.assign(y=frame.iloc[:, :4].sum(axis=1)), "y", n_estimators=5, progress=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[::-2, ::-1].astype("float32"),
        lambda frame: frame.astype({"a": "int64", "b": "bool", "c": "float32", "d": "int8"}),
        lambda frame: frame.assign(note="text").iloc[:, ::-1],
        lambda frame: frame.astype({"c": "Float64"}),
        lambda frame: frame.set_index("a"),
        lambda frame: frame[:0],
    ],
    ids=["plain", "reversed", "mixed", "other columns", "nullable", "index", "empty"],
)
def test_a_frame_predicts_as_its_arrow_table_does(change, frame, model, monkeypatch):
    monkeypatch.setattr(matrix_prediction, "_FRAME_CELLS", 1)
    changed = change(frame)
    expected = model.predict(pa.Table.from_pandas(changed))
    np.testing.assert_array_equal(model.predict(changed, n_threads=2), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="f"), "'f' is not a column"),
        (lambda frame: frame.assign(f="text"), "'f' must hold numbers"),
        (lambda frame: frame[[*frame, "a"]], "are named 'a'"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused(change, message, frame, model):
    with pytest.raises(dboost.DataError, match=message):
        model.predict(change(frame))
