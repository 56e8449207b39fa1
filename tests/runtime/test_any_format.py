"""Random tables give one model, whatever their format and cutting."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import csv

import dboost
from tests.files import arrays_of, write_parquet, write_zarr

ROWS = 400
WORDS = ["a", "b, c", 'say "d"', "two\nlines", "é", "f;g"]
MAKERS = {
    "int8": lambda rng: rng.integers(-128, 128, ROWS, np.int8),
    "int64": lambda rng: rng.integers(-(2**62), 2**62, ROWS),
    "uint64": lambda rng: rng.integers(0, 2**64, ROWS, np.uint64),
    "float16": lambda rng: rng.normal(size=ROWS).astype(np.float16),
    "float32": lambda rng: rng.normal(size=ROWS).astype(np.float32),
    "float64": lambda rng: rng.normal(size=ROWS) * 10.0 ** rng.integers(-300, 300, ROWS),
    "infinite": lambda rng: rng.choice([-np.inf, 0, 1.5, np.inf], ROWS),
    "decimal": lambda rng: pa.array(rng.integers(0, 9999, ROWS) / 100).cast(pa.decimal128(6, 2)),
    "boolean": lambda rng: rng.random(ROWS) < 0.5,
    "text": lambda rng: rng.choice(WORDS, ROWS),
    "category": lambda rng: pa.array(rng.choice(WORDS, ROWS)).dictionary_encode(),
    "code": lambda rng: rng.choice(["007", "7", "120", "450"], ROWS),
    "date": lambda rng: rng.integers(0, 20_000, ROWS).astype("M8[D]"),
    "instant": lambda rng: rng.integers(0, 10**18, ROWS).astype("M8[ns]"),
    "zoned": lambda rng: pa.array(rng.integers(0, 10**12, ROWS), pa.timestamp("ms", "UTC")),
    "duration": lambda rng: rng.integers(0, 10**6, ROWS).astype("m8[s]"),
}


def random_table(rng, kinds):
    columns = {}
    for kind in rng.permutation(kinds):
        run = np.arange(ROWS) < rng.integers(ROWS)
        absent = [np.zeros(ROWS, bool), rng.random(ROWS) < 0.3, run, ~run][rng.integers(4)]
        columns[str(kind)] = pa.array(MAKERS[kind](rng)).take(pa.array(np.arange(ROWS), mask=absent))
    return pa.table({**columns, "y": rng.normal(size=ROWS)})


def cut(table, rng):
    bounds = [0, *sorted(rng.integers(0, ROWS, rng.integers(5))), ROWS]
    return [table[start:stop] for start, stop in pairwise(bounds)]


def recast(table, choose):
    return pa.table({name: table[name].cast(choose(table[name]), safe=False) for name in table.column_names})


def csv_type(column):
    """The shortest digits of a narrow float spell another double."""
    return (
        pa.float64() if pa.types.is_floating(column.type) else getattr(column.type, "value_type", column.type)
    )


def zarr_type(column):
    """Zarr has no nulls but NaN and NaT, and no decimals."""
    if pa.types.is_decimal(column.type):
        return pa.string()
    is_whole = pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)
    return pa.float64() if is_whole and column.null_count else getattr(column.type, "value_type", column.type)


def as_zarr(table, path, rng):
    arrays = arrays_of(recast(table, zarr_type))
    if "decimal" in arrays:
        arrays["decimal"] = np.array([float(text or "nan") for text in arrays["decimal"]])
    return write_zarr(arrays, path, int(rng.choice([2, 3])))


@pytest.mark.parametrize("seed", range(8))
def test_every_format_gives_the_same_predictions(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table = random_table(rng, list(MAKERS) if seed == 0 else rng.choice(list(MAKERS), 7, replace=False))
    texts = [name for name in ("text", "category", "code") if name in table.column_names]
    if seed % 2 == 0:  # Zarr cannot hold missing text, so it takes part in half of the tables.
        for name in texts:
            table = table.drop_columns(name).append_column(name, pa.array(MAKERS[name](rng)))
    for index, part in enumerate(cut(recast(table, csv_type), rng)):
        csv.write_csv(part, tmp_path / f"{index}.csv", csv.WriteOptions(delimiter=str(rng.choice([*",;\t"]))))
    frames = [part.to_pandas(types_mapper=pd.ArrowDtype) for part in cut(table, rng)]
    forms = {
        "parquet": [write_parquet(p, tmp_path / f"{i}.parquet") for i, p in enumerate(cut(table, rng))],
        "csv": tmp_path / "*.csv",
        "dask": dd.from_map(lambda index: frames[index], range(len(frames)), meta=frames[0][:0]),
    }
    if seed % 2 == 0:
        forms["zarr"] = as_zarr(table, tmp_path / "t.zarr", rng)
    expected = dboost.train(table, target="y", n_estimators=5).predict_raw(table)
    for name, data in forms.items():
        found = dboost.train(data, target="y", n_estimators=5).predict_raw(data)
        np.testing.assert_array_equal(np.asarray(found), expected, err_msg=name)
