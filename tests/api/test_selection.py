"""`where` and `valid_where` give what the table would that was filtered beforehand."""

import json
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from click.testing import CliRunner
from pyarrow import csv

import dboost
from dboost.cli.commands import commands
from dboost.model.document import to_document
from tests.disturbing import at_round
from tests.files import arrays_of, write_zarr
from tests.settings import SAMPLED
from tests.tables import features_and

SETTINGS = SAMPLED | features_and("flag")
WHERE, PASSES = (
    "id >= 900 AND colour <> 'colour 3'",
    (pc.field("id") >= 900) & (pc.field("colour") != "colour 3"),
)
VALID_WHERE, HELD = "gappy > 1", pc.field("gappy") > 1  # A row with no value is learnt from.


def unrecorded(model):
    origin = replace(model.origin, where=None, valid_where=None, version=None)
    return json.dumps(to_document(replace(model.ensemble, origin=origin)))


@pytest.fixture(scope="module")
def path(table, tmp_path_factory):
    pq.write_table(table, path := tmp_path_factory.mktemp("rows") / "all.parquet", row_group_size=700)
    return path


@pytest.fixture(scope="module")
def expected(table):
    rows = table.filter(PASSES)
    return dboost.train(rows.filter(~HELD), valid=rows.filter(HELD), **SETTINGS)


@pytest.mark.parametrize("form", ["parquet", "pandas", "dask", "csv", "zarr"])
def test_the_model_is_that_of_the_filtered_table(form, table, path, tmp_path):
    frame = table.to_pandas().astype({"colour": "category"})
    data = {"parquet": path, "pandas": frame, "dask": dd.from_pandas(frame, 3)}.get(
        form, tmp_path / f"a.{form}"
    )
    rows = table.filter(PASSES)
    if form == "csv":
        csv.write_csv(table, data)
        rows = tmp_path / "rows.csv"
        csv.write_csv(table.filter(PASSES), rows)
    elif form == "zarr":
        write_zarr(arrays_of(table), data, 3)
        rows = rows.select(sorted(rows.column_names))
    assert unrecorded(dboost.train(data, where=WHERE, **SETTINGS)) == unrecorded(
        dboost.train(rows, **SETTINGS)
    )


def test_the_model_survives_a_lost_worker_and_records_its_filters(cluster, path, expected, tmp_path):
    running = {"client": cluster.client, "callbacks": [at_round(2, lambda: cluster.resize(1))]}
    model = dboost.train(path, where=WHERE, valid_where=VALID_WHERE, **SETTINGS, **running)
    assert unrecorded(model) == unrecorded(expected)
    model.save(tmp_path / "model.json")
    origin = dboost.load(tmp_path / "model.json").origin
    assert (origin.where, origin.valid_where, origin.version, origin.now) == (
        WHERE,
        VALID_WHERE,
        None,
        None,
    )


def test_queries_are_those_of_the_filtered_table(table, path):
    settings = SAMPLED | {
        "target": "steps",
        "objective": "lambdarank",
        "group": "moment",
        "features": ["level"],
    }
    found, right = dboost.train(path, where=WHERE, **settings), dboost.train(table.filter(PASSES), **settings)
    assert unrecorded(found) == unrecorded(right)


def test_a_sparse_matrix_stays_sparse():
    dense = np.random.default_rng(0).normal(size=(3000, 4)).clip(0.5) - 0.5
    y, passes = dense.sum(axis=1), dense[:, 0] < 0.3
    found = dboost.DBoostRegressor(n_estimators=3, where="x0 < 0.3").fit(scipy.sparse.csr_array(dense), y)
    right = dboost.DBoostRegressor(n_estimators=3).fit(scipy.sparse.csr_array(dense[passes]), y[passes])
    assert unrecorded(found.model_) == unrecorded(right.model_)
    assert len(found.predict(dense)) == 3000
    for data in (dense, da.from_array(dense, (700, 2))):
        assert np.array_equal(
            np.asarray(found.model_.predict(data, where="x0 < 0.3")), right.predict(dense[passes])
        )


def test_every_function_takes_a_filter(table, path, expected, tmp_path):
    rows = table.filter(PASSES)
    assert dboost.evaluate(expected, path, where=WHERE) == dboost.evaluate(expected, rows)
    assert dboost.inspect(path, "flag", where=WHERE) == dboost.inspect(rows, "flag")
    assert (
        dboost.cv(path, folds=2, where=WHERE, **SETTINGS).scores
        == dboost.cv(rows, folds=2, **SETTINGS).scores
    )
    assert dboost.predict(expected, path, tmp_path / "out", keep="id", where=WHERE) == len(rows)
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == rows["id"].to_pylist()
    assert np.array_equal(expected.predict_proba(path, where=WHERE), expected.predict_proba(rows))
    assert np.array_equal(expected.encode(table, where=WHERE), expected.encode(rows), equal_nan=True)
    lazy = expected.predict_raw(dd.from_pandas(table.to_pandas(), 8), where=WHERE).compute(scheduler="sync")
    assert (list(lazy.index), list(lazy)) == (rows["id"].to_pylist(), list(expected.predict_raw(rows)))
    dependence = expected.partial_dependence
    assert repr(dependence(path, "level", where=WHERE)) == repr(dependence(rows, "level"))


def test_commands_take_filters_as_flags_and_from_a_config_file(table, path, tmp_path):
    (config := tmp_path / "job.toml").write_text(
        f"where = {json.dumps(WHERE)}\nvalid_where = '{VALID_WHERE}'"
    )
    model, rows = str(tmp_path / "model.json"), table.filter(PASSES)

    def run(*arguments):
        result = CliRunner().invoke(commands, [*map(str, arguments), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    origin = run("train", path, "--target=flag", "--n-estimators=1", "--out", model, "--config", config)[
        "origin"
    ]
    assert (origin["where"], origin["rows"]) == (WHERE, len(rows.filter(~HELD)))
    assert run("inspect", path, "--config", config)["rows"] == len(rows)
    assert run("predict", model, path, "--out", tmp_path / "out", "--where", "id < 7")["rows"] == 7


def test_kept_data_and_checkpoints_notice_another_filter(path, expected, tmp_path):
    columns, kept = features_and("flag"), tmp_path / "kept"
    # Both filters leave as many rows of each row group.
    dboost.prepare(path, where="id % 2 = 0", keep=kept, **columns).close()
    with dboost.prepare(path, where="id % 2 = 1", keep=kept, **columns) as data:
        found = dboost.train(data, checkpoint=tmp_path / "saved", **SAMPLED)
        with pytest.raises(dboost.ParameterError, match="where was settled by prepare"):
            dboost.train(data, where="id % 2 = 0")
    assert unrecorded(found) == unrecorded(dboost.train(path, where="id % 2 = 1", **SETTINGS))
    with pytest.raises(dboost.ParameterError, match="where was 'id % 2 = 1' and is now 'id % 2 = 0'"):
        dboost.train(path, where="id % 2 = 0", checkpoint=tmp_path / "saved", **SETTINGS)
    with dboost.prepare(path, where=WHERE, valid_where=VALID_WHERE, **columns) as data:
        assert unrecorded(dboost.train(data, **SAMPLED)) == unrecorded(expected)


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"where": "id < 0"}, 'No row of .*all.parquet passes where="id < 0"'),
        ({"valid_where": "id >= 0"}, "none is left to train on"),
        ({"where": "id < 50", "valid_where": "id > 50"}, "none to validate on"),
        ({"valid_where": "id > 50", "valid": 0.1}, "either valid or valid_where"),
        ({"version": 0}, "version needs a Delta or Iceberg table"),
    ],
)
def test_a_mistake_is_explained(keywords, error, path):
    with pytest.raises(dboost.DBoostError, match=error):
        dboost.train(path, **SETTINGS, **keywords)
