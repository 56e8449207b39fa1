"""Intervals, periods and big-endian values, as features and as labels."""

import numpy as np
import pandas as pd
import pytest

import dboost
from dboost.storage.sources import Beside, open_source
from tests.settings import PLAIN
from tests.storage.sources.reading import read_all

X = np.linspace(0.1, 19.9, 100)[:, None]
BANDS = pd.cut(X[:, 0], [0, 5, 10, 20])
MONTHS = pd.PeriodIndex(["1970-03", "1971-01", "1970-01"], freq="M")[BANDS.codes]


def test_intervals_and_periods_keep_their_values():
    months, bands = pd.PeriodIndex([None, "1971-02"], freq="M"), pd.cut([np.nan, 7], [0, 5, 10])
    columns = {
        "month": months,
        "month objects": months.astype(object),
        "month category": pd.Categorical(months),
        "band": bands,
        "filled": bands.add_categories("unknown").fillna("unknown"),
        "span": pd.arrays.IntervalArray.from_tuples([None, (1, 2)]),
        "span objects": pd.Series([None, pd.Interval(1, 2)], dtype=object),
    }
    assert read_all(open_source(pd.DataFrame(columns))) == {
        **{name: [None, 13] for name in ("month", "month objects", "month category")},
        "band": [None, "(5, 10]"],
        "filled": ["unknown", "(5, 10]"],
        **{f"{name}.left": [None, 1] for name in ("span", "span objects")},
        **{f"{name}.right": [None, 2] for name in ("span", "span objects")},
    }


def test_big_endian_columns_keep_their_values():
    native = {
        "time": np.array([1, 2], "M8[s]"),
        "masked": np.ma.masked_equal([3, 4], 3),
        "word": np.array(["a", "é"]),
    }
    swapped = {name: values.astype(values.dtype.newbyteorder()) for name, values in native.items()}
    found, expected = (read_all(open_source(Beside(np.zeros((2, 1)), x))) for x in (swapped, native))
    assert found == expected


@pytest.mark.parametrize("wrap", [lambda y: y, pd.Series])
@pytest.mark.parametrize(
    "y", [BANDS, pd.IntervalIndex(BANDS), MONTHS, BANDS.codes.astype(">i4"), BANDS.codes.astype(">f8")]
)
def test_a_classifier_gives_back_the_labels(y, wrap):
    classifier = dboost.DBoostClassifier(**PLAIN).fit(X, wrap(y), eval_set=(X, wrap(y)))
    assert list(classifier.predict(X)) == list(y)
    assert classifier.score(X, wrap(y)) == 1
