"""A row that comes as a mapping is scored as the same row of a table is."""

import datetime as dt
import json
import logging
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dboost
from dboost.model.encodings import CalendarPart, Categories, Numbers, Statistic
from dboost.model.values import key_of, keys_of
from tests.tables import orders

ORDERS = orders(6000)
NEW = orders(300, seed=1, shops=500).drop(columns="amount")


@pytest.fixture(scope="module")
def model():
    return dboost.train(ORDERS, "amount", categorical="item", n_estimators=30)


def as_json(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))


def test_every_kind_of_feature_gives_the_bits_of_a_table(model):
    encodings = model.ensemble.encodings
    assert set(map(type, encodings)) == {Numbers, Categories, Statistic, CalendarPart}
    assert any(len(x.columns) == 2 for x in encodings)
    expected = model.predict(NEW)
    for rows in (as_json(NEW), NEW.to_dict("records"), [row for _, row in NEW.iterrows()]):
        np.testing.assert_array_equal(model.predict(rows), expected)
    assert model.predict(as_json(NEW)[7]).tolist() == model.predict(NEW.iloc[7]).tolist() == [expected[7]]
    np.testing.assert_array_equal(model.contributions(as_json(NEW)), model.contributions(NEW))
    np.testing.assert_array_equal(list(model.staged_predict(as_json(NEW)))[-1], expected)
    np.testing.assert_array_equal(model.encode(as_json(NEW)), model.encode(NEW), strict=True)
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize(
    "values",
    [["", "é" * 9, None], [0, -1, 2**63 - 1], np.array([2**64 - 1], "u8"), [-0.0, 7.0, 0.1, np.inf, np.nan]],
)
def test_one_key_is_that_of_an_array(values):
    plain = [x.encode() if isinstance(x, str) else x for x in pa.array(values).to_pylist()]
    assert list(map(key_of, plain)) == keys_of(pa.array(values)).view(np.int64).tolist()


def test_other_spellings_of_a_value(model):
    row = as_json(NEW)[0] | {"at": "2026-03-01T09:30:00+01:00", "wait": 5400, "price": 1.0}
    spellings = {
        "at": ["2026-03-01 08:30Z", pd.Timestamp("2026-03-01T03:30", tz="America/New_York")],
        "wait": ["PT1H30M", "01:30:00", dt.timedelta(minutes=90), np.timedelta64(90, "m"), dt.time(1, 30)],
        "price": [1, True, np.float32(1), np.int8(1), Decimal("1.00")],
    }
    expected = model._encode_mappings(row, {})
    for name, values in spellings.items():
        for value in values:
            np.testing.assert_array_equal(model._encode_mappings(row | {name: value}, {}), expected)
    missing = [model.predict(dict.fromkeys(row, x))[0] for x in (None, np.nan, pd.NA, pd.NaT)]
    assert missing == model.predict(pd.DataFrame([dict.fromkeys(row)] * 4)).tolist()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"price": "1.5"}, "'price' has '1.5' in row 1, but must be a number"),
        ({"price": [1, 2]}, "must be a number"),
        ({"price": 10**400}, "range of a float"),
        ({"shop": 7}, "must be text"),
        ({"at": "01/03/2026"}, "ISO text"),
        ({"at": 1772353800}, "ISO text"),
        ({"at": "2026-03-01T09:30:00"}, "had a time zone in training"),
        ({"wait": "12"}, "seconds, a timedelta"),
    ],
)
def test_a_wrong_value_is_named(model, change, complaint):
    row = as_json(NEW)[0]
    with pytest.raises(dboost.DataError, match=complaint):
        model.predict([row, row | change])


def test_an_absent_key_is_no_missing_value(model):
    row = as_json(NEW)[0]
    row["Price"] = row.pop("price")
    with pytest.raises(dboost.DataError, match=r"lacks the feature 'price'.*Did you mean 'Price'"):
        model.predict(row)
    with pytest.raises(dboost.ParameterError, match="not of mappings"):
        model.predict(as_json(NEW), where="price > 0")


def test_lists_structs_days_and_offsets():
    random = np.random.default_rng(0)
    rows = [
        {
            "pair": [a, b],
            "size": {"width": c},
            "day": dt.date(2026, 1, 1 + i % 28),
            "log": a / 9,
            "y": b + c + i % 28,
        }
        for i, (a, b, c) in enumerate(random.normal(size=(300, 3)).tolist())
    ]
    rows[0] |= {"pair": None, "size": None}
    model = dboost.train(table := pa.Table.from_pylist(rows), "y", offset="log", n_estimators=9)
    np.testing.assert_array_equal(
        model.predict(json.loads(json.dumps(rows, default=str))), model.predict(table)
    )
    with pytest.raises(dboost.DataError, match="offset 'log'"):
        model.predict(rows[1] | {"log": None})
    with pytest.raises(dboost.DataError, match="no time zone in training"):
        model.predict(rows[1] | {"day": "2026-01-01T00:00Z"})


def test_new_categories_are_counted_and_logged_once(model, caplog):
    fresh, row = dboost.Model(model.ensemble), as_json(ORDERS[:1])[0] | {"shop": "new"}
    with caplog.at_level(logging.WARNING, "dboost"):
        fresh.predict([row, row, row | {"shop": None}])
        fresh.predict(row)
        fresh.predict(ORDERS[:2].assign(shop="new"))
    assert fresh.unseen_categories == {"shop": 5}
    assert len(caplog.records) == 1


def test_a_server_imports_neither_dask_nor_zarr(model, tmp_path):
    model.save(tmp_path / "model.json")
    NEW.to_parquet(tmp_path / "new.parquet")
    script = f"""
import sys, dboost
model = dboost.load("model.json")
assert model.predict({as_json(NEW)[0]!r})[0] == model.predict("new.parquet")[0]
print(sorted(sys.modules.keys() & {{"dask", "distributed", "zarr", "pandas", "duckdb"}}))
"""
    finished = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert finished.stdout == "[]\n", finished.stderr
