"""Awkward tables, from their files through training to predictions, and the limits on tables."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr

import dboost
from tests.settings import ONE_STUMP, PLAIN
from tests.storage.sources.reading import write
from tests.tables import features_and

LABELS = np.arange(200) % 2
# The first value marks rows of label 0. Training sees one array, and prediction the other.
PAIRS = {
    "decimal": (pa.array([Decimal("1.10"), Decimal("1.11")]), pa.array([1.10, 1.11])),
    "time": (pa.array([1000, 2000], pa.time32("ms")), pa.array([10**9, 2 * 10**9], pa.time64("ns"))),
    "duration": (pa.array([1, 2], pa.duration("s")), pa.array([1000, 2000], pa.duration("ms"))),
    "zone": (
        pa.array([1, 2], pa.timestamp("s", "UTC")),
        pa.array([1000, 2000], pa.timestamp("ms", "+09:00")),
    ),
    "date": (pa.array([1, 2], pa.date32()), pa.array([86_400_000, 172_800_000], pa.date64())),
    "nullable boolean": (pa.array([False, None]),) * 2,
    "binary": (pa.array([b"\xff", b"\x00"]), pa.array([b"\xff", b"\x00"]).dictionary_encode()),
    "list": (pa.array([[0, 1], [0, 2]]), pa.array([[0, 1], [0, 2]], pa.list_(pa.float32(), 2))),
    "struct": (
        pa.array([{"a": 0, "b": "p"}, {"a": 0, "b": "q"}]),
        pa.array([{"b": "p", "a": 0}, {"b": "q", "a": 0}]),
    ),
}


@pytest.mark.parametrize("kind", PAIRS)
def test_values_keep_their_meaning_under_an_odd_name(kind, tmp_path):
    (trained, scored), name = PAIRS[kind], "cost, [€]"
    path = write(tmp_path / "train", {name: trained.take(LABELS), "y": LABELS})
    dboost.train(path, "y", **ONE_STUMP).save(tmp_path / "model")
    dboost.predict(
        tmp_path / "model", write(tmp_path / "test", {"extra": [7, 8], name: scored}), tmp_path / "out"
    )
    np.testing.assert_allclose(pq.read_table(tmp_path / "out")["prediction"], [0, 1], atol=1e-6)


def test_files_may_differ_in_codes_classes_and_gaps(tmp_path):
    for index, (texts, labels) in enumerate([(["a", "b"], [3, 7]), (["b", "a"], [7, 3]), (None, [40, 40])]):
        feature = {"x": pa.array(texts * 50).dictionary_encode()} if texts else {}
        write(tmp_path / f"{index}.parquet", feature | {"y": labels * 50})
    model = dboost.train(tmp_path, "y", objective="multiclass", **PLAIN)
    assert model.predict(tmp_path).tolist() == [3, 7] * 50 + [7, 3] * 50 + [40] * 100


def test_files_of_three_rows_give_the_model_of_one(table, tmp_path):
    for start in range(0, 600, 3):
        write(tmp_path / f"{start}.parquet", table[start : start + 3])
    whole, cut = (dboost.train(data, **features_and("grade"), **PLAIN) for data in (table[:600], tmp_path))
    np.testing.assert_array_equal(cut.predict_raw(tmp_path), whole.predict_raw(table[:600]))


def test_more_workers_than_rows_give_the_same_model(two_workers, tmp_path):
    path = write(tmp_path / "one", {"x": [1], "y": [2.5]})
    assert dboost.train(path, "y", client=two_workers, **ONE_STUMP).predict(path).tolist() == [2.5]


def test_a_column_of_identifiers_is_named(caplog):
    dboost.train(pa.table({"key": np.arange(200).astype(str), "y": LABELS}), "y", **ONE_STUMP)
    assert "'key' has another value in nearly every row" in caplog.text


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [
        ({"y": [1.0, None]}, r"'y' has no value in row 1 of \S+bad"),
        ({"y": [1.0, np.inf]}, r"'y' has inf in row 1 of \S+bad"),
        ({"y": [1.0, -2.0]}, r"'y' has -2.0 in row 1 of \S+bad"),
        ({"w": [1.0, -3.0]}, r"'w' has -3.0 in row 1 of \S+bad"),
        ({"x": [[1, 2], [3]]}, r"'x', row 1 of \S+bad"),
        ({"m": pa.array([[], []], pa.map_(pa.string(), pa.int8()))}, r"it is a map.*exclude=\['m'\]"),
        (None, r"Cannot read \S+bad"),
    ],
)
def test_a_bad_file_is_refused_before_the_first_round(spoilt, message, tmp_path):
    columns = {"x": [[1, 2], [3, 4]], "y": [1.0, 2.0], "w": [1.0, 1.0]}
    write(tmp_path / "agreeable", columns)
    path = write(tmp_path / "bad", columns | (spoilt or {}))
    if spoilt is None:
        path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(dboost.DataError, match=message):
        dboost.train(tmp_path, "y", weight="w", objective="poisson", callbacks=[lambda _: pytest.fail()])


def test_a_million_classes_are_refused():
    labels = pa.array(np.arange(10**6)).cast(pa.string())
    with pytest.raises(dboost.DataError, match="more than 10,000 classes"):
        dboost.train(pa.table({"x": np.zeros(10**6), "y": labels}), "y")


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(dboost.DataError, match="more than 250,000 columns"):
        dboost.train(scipy.sparse.csr_array((2, 2**30)), "x0")
    zarr.create_array(tmp_path / "wide", shape=(2, 10**8), chunks=(2, 10**6), dtype="f4")
    with pytest.raises(dboost.DataError, match="limit is 100,000"):
        dboost.train(tmp_path / "wide", "x0")


def test_long_lists_and_deep_structs_are_refused():
    deep = 1
    for _ in range(33):
        deep = {"in": deep}
    for value, message in ((deep, "more than 32 structs"), ([0] * 100_001, "limit is 100,000")):
        with pytest.raises(dboost.DataError, match=message):
            dboost.train(pa.table({"x": [value], "y": [1]}), "y")
