"""Predictions streamed to Parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost
from tests.files import write_parquet, write_uneven_files
from tests.tables import mixed_table


def read_by_name(folder):
    return pa.concat_tables(map(pq.read_table, sorted(folder.glob("*.parquet"))))


@pytest.mark.parametrize("cluster", [None, "two_workers"])
def test_files_sort_into_the_order_of_the_rows(cluster, models, tmp_path, request):
    model, table, out = models["grade"], mixed_table(120_000, seed=3), tmp_path / "scores"
    data, client = write_uneven_files(table, tmp_path / "data"), cluster and request.getfixturevalue(cluster)
    assert dboost.predict(model, data, out=out, keep=["id", "colour"], client=client) == len(table)

    written, chances = read_by_name(out), ["probability_low", "probability_middle", "probability_top"]
    assert written.column_names == ["id", "colour", "prediction", *chances]
    assert written.select(["id", "colour"]) == table.select(["id", "colour"])
    np.testing.assert_array_equal(written["prediction"].to_numpy(), model.predict(table))
    np.testing.assert_array_equal(written.select(chances).to_pandas(), model.predict_proba(table))


def test_earlier_predictions_are_replaced_whole(models, table, tmp_path):
    dboost.predict(models["grade"], table, out=tmp_path / "scores", n_threads=2)
    dboost.predict(models["amount"], table[:10], out=tmp_path / "scores")
    assert read_by_name(tmp_path / "scores") == pa.table({"prediction": models["amount"].predict(table[:10])})
    assert [path.name for path in tmp_path.iterdir()] == ["scores"]


def test_other_data_is_replaced_only_on_request(models, table, tmp_path):
    (out := tmp_path / "scores").mkdir()
    (notes := out / "notes.txt").write_text("mine")
    with pytest.raises(dboost.StorageError, match="overwrite"):
        dboost.predict(models["flag"], table, out=out)
    assert list(out.iterdir()) == [notes]
    dboost.predict(models["flag"], table, out=out, overwrite=True)
    assert not notes.exists()


@pytest.mark.parametrize("out", ["data", "data/part-3.parquet", "."])
def test_the_input_is_never_replaced(out, models, table, tmp_path):
    (tmp_path / "project").mkdir()
    data = write_uneven_files(table, tmp_path / "project" / "data")
    with pytest.raises(dboost.StorageError):
        dboost.predict(models["flag"], data, out=tmp_path / "project" / out, overwrite=True)
    assert len(read_by_name(data)) == len(table)


def test_a_failure_keeps_the_earlier_predictions(models, table, tmp_path):
    dboost.predict(models["flag"], table[:10], out=tmp_path / "scores")
    broken = write_parquet(table, tmp_path / "broken.parquet")
    content = broken.read_bytes()
    broken.write_bytes(content[:4] + bytes(len(content) // 2) + content[4 + len(content) // 2 :])
    with pytest.raises(dboost.DataError, match=r"broken\.parquet"):
        dboost.predict(models["flag"], broken, out=tmp_path / "scores")
    assert len(read_by_name(tmp_path / "scores")) == 10
    assert {path.name for path in tmp_path.iterdir()} == {"scores", "broken.parquet"}


@pytest.mark.parametrize(
    ("keep", "advice"), [("colur", "Did you mean 'colour'"), ("prediction", "Cannot keep")]
)
def test_a_column_that_cannot_be_kept_is_refused(keep, advice, models, table, tmp_path):
    with pytest.raises(dboost.DBoostError, match=advice):
        dboost.predict(
            models["flag"], table.append_column("prediction", table["id"]), tmp_path / "out", keep=keep
        )
    assert not list(tmp_path.iterdir())
