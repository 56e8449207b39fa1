"""Queries of Polars and DuckDB, Arrow's datasets, and streams."""

import datetime
import pickle

import duckdb
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import dboost
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from dboost.runtime.spooling import local
from dboost.storage.sources.memory import spool_files
from dboost.storage.sources.parquet.reader import ParquetPiece
from tests.disturbing import fit
from tests.storage.sources.filters.test_filters import ids
from tests.storage.sources.reading import read_all, write


class Exported:
    """A table of some other library, which has nothing but the PyCapsule protocol."""

    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.__arrow_c_stream__(requested_schema)


OBJECTS = {
    "dataset": ds.dataset,
    "dataset in memory": lambda path: ds.dataset(pq.read_table(path)),
    "scanner": lambda path: ds.dataset(path).scanner(),
    "reader": lambda path: pq.read_table(path).to_reader(7),
    "capsule": lambda path: Exported(pq.read_table(path)),
    "polars": pl.scan_parquet,
    "duckdb": lambda path: duckdb.connect().read_parquet(str(path)),
}


def values_of(data, memory_limit=1):
    """By default no rows stay in memory."""
    with Session(None, RuntimeParams(memory_limit=memory_limit)) as session:
        return read_all(session.open(data))


def stream_of(*batches):
    return pa.RecordBatchReader.from_batches(batches[0].schema, iter(batches))


@pytest.mark.parametrize("kind", OBJECTS)
def test_every_function_takes_the_object(kind, table, models, tmp_path):
    path, make, model = (
        write(tmp_path / "table.parquet", table, row_group_size=2500),
        OBJECTS[kind],
        models["flag"],
    )
    np.testing.assert_array_equal(fit(make(path)).predict_raw(table), model.predict_raw(table))
    np.testing.assert_array_equal(model.predict_raw(make(path)), model.predict_raw(table))
    assert dboost.evaluate(model, make(path)) == dboost.evaluate(model, table)
    assert dboost.inspect(make(path)).rows == len(table)
    dboost.predict(model, make(path), tmp_path / "scores", keep="id")
    assert pq.read_table(tmp_path / "scores")["id"].equals(table["id"])


@pytest.mark.parametrize("kind", OBJECTS)
def test_no_rows_give_no_predictions(kind, table, models, tmp_path):
    assert models["amount"].predict(OBJECTS[kind](write(tmp_path / "empty.parquet", table[:0]))).shape == (0,)


@pytest.mark.parametrize("kind", OBJECTS)
def test_filters_give_the_model_of_the_rows_chosen_beforehand(kind, tmp_path):
    x = np.random.default_rng(0).normal(size=600)
    rows = pa.table(
        {"id": np.arange(600), "x": np.where(x > 1, np.nan, x), "word": ["a", "b", None] * 200, "y": x}
    )
    path, settings = write(tmp_path / "rows.parquet", rows, row_group_size=100), {"n_estimators": 2}
    passes, is_held_out = (np.arange(600) >= 150) & (x > -1) & (x <= 1), np.arange(600) % 3 == 1
    where = "id >= 150 AND x > -1"
    model = dboost.train(OBJECTS[kind](path), "y", where=where, valid_where="word = 'b'", **settings)
    expected = dboost.train(
        rows.filter(passes & ~is_held_out), "y", valid=rows.filter(passes & is_held_out), **settings
    )
    assert model.history == expected.history
    assert (
        model.predict(OBJECTS[kind](path), where=where).tolist()
        == expected.predict(rows.filter(passes)).tolist()
    )


def test_a_filter_skips_the_row_groups_of_a_dataset(tmp_path, monkeypatch):
    path = write(tmp_path / "rows.parquet", {"id": range(40)}, row_group_size=10)
    decoded, decode = set(), ParquetPiece._decode
    monkeypatch.setattr(ParquetPiece, "_decode", lambda *given: decoded.add(given[2]) or decode(*given))
    assert ids(ds.dataset(path), "id BETWEEN 18 AND 21") == [18, 19, 20, 21]
    assert decoded == {1, 2}
    # The statistics of numbers say nothing of their order as text.
    path = write(tmp_path / "rows.parquet", {"id": [2, 3, 9, 10]})
    assert ids(ds.dataset(path, pa.schema({"id": pa.string()})), "id > '5'") == ["9"]


def test_a_stream_is_never_in_memory_whole():
    before, held = pa.total_allocated_bytes(), []

    def batches():
        for _ in range(50):
            held.append(pa.total_allocated_bytes() - before)
            yield pa.record_batch({"x": pa.repeat(1.0, 50_000)})

    with Session(None, RuntimeParams(memory_limit=2**24)) as session:
        stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches())
        assert session.open(stream).rows == 2_500_000
    assert max(held) < 3_000_000


def test_other_systems_than_linux_keep_a_private_file_until_the_job_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(spool_files, "_REOPENS_NAMELESS_FILES", False)
    with Session(None, RuntimeParams(cache_dir=str(tmp_path), memory_limit=1)) as session:
        source = session.open(pa.table({"x": [1, 2]}).to_reader())
        assert read_all(source) == {"x": [1, 2]}
        assert [path.stat().st_mode & 0o077 for path in tmp_path.iterdir()] == [0]
    assert not list(tmp_path.iterdir())


def test_each_batch_may_have_a_dictionary_of_its_own(monkeypatch):
    words = [["a", "b"] * 9000, ["a", "b"] * 9000, ["c", None, "a"] * 6000, ["b"]]
    batches = [pa.record_batch({"n": range(len(x)), "word": pa.array(x).dictionary_encode()}) for x in words]
    # No batch fits in memory, then only the first, then all.
    for most_bytes in (0, batches[0].nbytes, 2**30):
        monkeypatch.setattr(local, "stream_memory", lambda _, most=most_bytes: most)
        assert values_of(stream_of(*batches)) == pa.Table.from_batches(batches).to_pydict()


def test_a_full_disk_stops_the_stream(monkeypatch):
    produced = []

    def batches():
        for index in range(1000):
            produced.append(index)
            yield pa.record_batch({"x": pa.repeat(1.0, 20_000)})

    def fail(blocks, volume):
        next(blocks)
        raise OSError("No space left")

    monkeypatch.setattr(spool_files, "_write_blocks", fail)
    with pytest.raises(dboost.StorageError, match="No space left"):
        values_of(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches()))
    assert len(produced) < 10


def test_a_stream_that_fails_while_it_is_written_says_why():
    def batches():
        yield from [pa.record_batch({"x": pa.repeat(1.0, 20_000)})] * 3
        raise OSError("The server has gone")

    with pytest.raises(dboost.DataError, match="the Arrow stream: The server has gone"):
        values_of(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches()))


def test_the_libraries_own_types_keep_their_values():
    text = ["long enough to lie outside its view", None, "b"]
    frame = pl.DataFrame(
        {"text": text, "kind": pl.Series(text, dtype=pl.Categorical), "v": [None, None, ["c"]]}
    )
    for data in (frame.lazy(), Exported(frame)):
        assert values_of(data) == {"text": text, "kind": text, "v[0]": [None, None, "c"]}
    relation = duckdb.connect().sql(
        "select sum(range) as name, 'a'::enum('a') as e, {'p': 1.5} as s from range(4)"
    )
    assert values_of(relation) == {"name": [6], "e": ["a"], "s.p": [1.5]}


def test_what_cannot_be_read_says_why(models, table):
    stream = table.to_reader()
    models["flag"].predict(stream)
    for data, message in [
        (stream, "has been read already"),
        (pl.LazyFrame({"a": ["x"]}).cast(pl.Int64), "Cannot read the LazyFrame: .*conversion"),
        (duckdb.connect().sql("select error('no luck')"), "Cannot read the DuckDB relation: .*no luck"),
        (pa.table([[1], [2]], ["a", "a"]).to_reader(), "Two columns of the Arrow stream"),
        (pd.Series([1.0]), "lacks the feature 'level'"),
    ]:
        with pytest.raises(dboost.DataError, match=message):
            models["flag"].predict(data)


def test_an_estimator_says_where_a_query_goes():
    with pytest.raises(dboost.DataError, match=r"Pass it to dboost\.train"):
        dboost.DBoostRegressor().fit(pl.LazyFrame({"x": [1.0]}), [1.0])


def test_the_lists_of_a_dataset_must_be_alike(tmp_path):
    write(tmp_path / "a.parquet", {"v": [[1, 2]], "w": [[1, 2]], "y": [0.0]})
    write(tmp_path / "b.parquet", {"v": [[3, 4]], "w": [[3]], "y": [1.5], "extra": [0]})
    assert values_of(ds.dataset(tmp_path))["v[1]"] == [2, 4]
    with pytest.raises(dboost.DataError, match=r"lists of 2 in .*a\.parquet but lists of 1 in"):
        dboost.train(ds.dataset(tmp_path), "y")


@pytest.fixture
def days(tmp_path):
    """Files in folders that name no column, one of which has a column fewer and another type."""
    write(tmp_path / "2024-01-01/007/a.parquet", {"x": [1.5, 2.5, 3.5], "w": list("abc")}, row_group_size=2)
    write(tmp_path / "2024-01-02/8/a.parquet", {"x": [4], "extra": [0]})
    return {"partitioning": ds.partitioning(pa.schema({"day": pa.date32(), "shop": pa.string()}))}


def test_workers_read_a_parquet_dataset_themselves_and_get_what_arrow_gets(days, tmp_path):
    below = pyarrow.fs.SubTreeFileSystem(str(tmp_path.parent), pyarrow.fs.LocalFileSystem())
    for dataset in (
        ds.dataset(tmp_path, **days),
        ds.dataset(
            tmp_path, partitioning=ds.DirectoryPartitioning.discover(["d", "s"], infer_dictionary=True)
        ),
        ds.dataset(tmp_path.name, filesystem=below, **days),
        ds.dataset(
            str(tmp_path), filesystem=fsspec.filesystem("dir", path="/", target_protocol="file"), **days
        ),
    ):
        with Session(None, RuntimeParams()) as session:
            source = pickle.dumps(session.open(dataset))
        assert read_all(pickle.loads(source)) == dataset.to_table().to_pydict()


def test_a_dataset_of_only_some_rows_gives_those(days, tmp_path):
    whole = ds.dataset(tmp_path, **days)
    later_group = next(whole.get_fragments()).split_by_row_group()[1:]
    assert values_of(whole.filter(ds.field("x") > 3))["day"] == [
        datetime.date(2024, 1, day) for day in (1, 2)
    ]
    assert values_of(ds.FileSystemDataset(later_group, whole.schema, whole.format, whole.filesystem))[
        "x"
    ] == [3.5]


@pytest.mark.parametrize("is_filtered", [False, True])
def test_predictions_never_replace_a_datasets_files(is_filtered, table, models, tmp_path):
    dataset = ds.dataset(write(tmp_path / "data" / "a.parquet", table).parent)
    dataset = dataset.filter(ds.field("id") > 5) if is_filtered else dataset
    with pytest.raises(dboost.StorageError, match="which the job needs"):
        dboost.predict(models["flag"], dataset, tmp_path / "data", overwrite=True)


def test_a_polars_that_hides_a_failed_query_is_refused(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    with pytest.raises(dboost.DataError, match=r"Polars 1\.38"):
        dboost.train(pl.LazyFrame({"x": [1.0, 2.0], "y": [1.0, 2.0]}), "y")
