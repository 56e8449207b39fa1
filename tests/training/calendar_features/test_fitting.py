"""A model with calendar features trains, resumes, explains and exports as any other does."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost

import dboost
from dboost.model.document import from_document, to_document
from tests.disturbing import SPILLED

SETTINGS = {"n_estimators": 12, "learning_rate": 0.5, "max_depth": 4, "colsample_bynode": 1.0}


def visits(start, days, seed=0):
    """A shop that is busy from nine to five on working days, by the clocks of Oslo."""
    random, rows = np.random.default_rng(seed), 3000
    at = pd.Timestamp(start, tz="Europe/Oslo") + pd.to_timedelta(random.integers(0, days * 86_400, rows), "s")
    x, noise = random.normal(size=(2, rows))
    is_open = (at.hour >= 9) & (at.hour < 17) & (at.day_of_week < 5)
    return pd.DataFrame({"at": at, "x": x, "y": 10 * is_open + x + noise / 10})


EARLIER, LATER = visits("2024-01-01", 240), visits("2024-10-01", 60, seed=1)
EARLIER.loc[::50, "at"] = pd.NaT


@pytest.fixture(scope="module")
def model():
    return dboost.train(EARLIER, "y", **SETTINGS)


def assert_same(first, second):
    np.testing.assert_array_equal(first.predict(LATER), second.predict(LATER))


def test_opening_hours_carry_over_a_change_of_the_clocks(model, tmp_path):
    model.save(tmp_path / "model.json")
    in_utc = LATER.assign(at=LATER["at"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(dboost.load(tmp_path / "model.json").predict(in_utc), model.predict(LATER))
    assert (model.predict(LATER) - LATER["y"]).abs().mean() < 0.5


def test_the_column_gets_the_credit_and_stays_ordered(model):
    importances, contributions = model.feature_importances(), model.contributions(LATER)
    assert list(importances) == ["at", "x"] and importances["at"] > 5 * importances["x"]
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(LATER), atol=1e-9)
    assert np.corrcoef(contributions[:, 0], LATER["y"] - LATER["x"])[0, 1] > 0.99
    assert not model.partial_dependence(LATER, "at").categorical
    for split in ("weekday of at <= Friday", "time of day of at <= 08:59", "time of day of at <= 16:59"):
        assert split in repr(model.tree(0))


def test_interaction_constraints_cover_the_parts():
    model = dboost.train(EARLIER, "y", interaction_constraints=[["at"], ["x"]], **SETTINGS)
    shift = model.predict(LATER.assign(x=1.0)) - model.predict(LATER.assign(x=0.0))
    assert np.ptp(shift) < 1e-9 and np.ptp(model.predict(LATER.assign(x=0.0))) > 9


@pytest.mark.parametrize("keywords", [{"rebin_every": 5}, {"subsample": 0.5, "resample_every": 5}], ids=str)
def test_disk_a_cluster_and_kept_data_give_the_same_model(keywords, two_workers, tmp_path):
    pq.write_table(pa.table(EARLIER), path := tmp_path / "t.parquet", row_group_size=700)
    settings = SETTINGS | keywords | {"valid": LATER.assign(at=LATER["at"].dt.tz_convert("UTC"))}
    alone = dboost.train(EARLIER, "y", n_threads=1, **SPILLED, **settings)
    assert alone.history["valid"]["rmse"][-1] == pytest.approx(dboost.evaluate(alone, LATER)["rmse"])
    with dboost.prepare(path, "y", keep=tmp_path / "kept", client=two_workers) as prepared:
        assert_same(dboost.train(prepared, **settings), alone)


def test_a_fit_resumes_and_continues_to_the_same_model(model, tmp_path):
    def interrupt(state):
        if state.round == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        dboost.train(EARLIER, "y", checkpoint=tmp_path, callbacks=[interrupt], **SETTINGS)
    assert_same(dboost.train(EARLIER, "y", checkpoint=tmp_path, **SETTINGS), model)
    assert_same(dboost.train(EARLIER, init_model=caught.value.model, n_estimators=5), model)


def test_a_continued_model_keeps_its_parts_on_new_rows(model):
    """A few hours could never show a weekly cycle by themselves."""
    few = LATER[LATER["at"].dt.day.isin([4, 5]) & (LATER["at"].dt.month == 10)]
    few = few.assign(y=few["y"] + 5 * (few["at"].dt.hour == 12))
    longer = dboost.train(few, init_model=model, n_estimators=5)
    assert "time of day of at" in repr(longer.tree(SETTINGS["n_estimators"]))


def test_exports_agree(model, tmp_path):
    rows = pd.concat([EARLIER, LATER])
    model.export(tmp_path / "model.onnx", format="onnx")
    seconds = (rows["at"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (predictions,) = session.run(None, {"at": seconds, "x": rows["x"].to_numpy()})
    np.testing.assert_allclose(predictions, model.predict(rows), atol=1e-5)
    with pytest.raises(dboost.ModelError, match=r"'at' \(dates\).*encoded=True"):
        model.export(tmp_path / "model.json", format="xgboost")
    model.export(tmp_path / "model.json", format="xgboost", encoded=True)
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    assert "at: weekday" in booster.feature_names
    np.testing.assert_allclose(booster.inplace_predict(model.encode(rows)), model.predict(rows), atol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        {"part": "fortnight"},
        {"columns": ["x"]},
        {"zone": {"name": None, "changes": [5], "offsets": [0]}},
        {"zone": {"name": None, "changes": [5, 4], "offsets": [0, 0, 0]}},
    ],
)
def test_a_damaged_calendar_feature_is_refused(model, damage):
    document = to_document(model.ensemble)
    next(x for x in document["features"] if x["kind"] == "calendar").update(damage)
    with pytest.raises(dboost.ModelError, match="damaged"):
        from_document(document, "The model")


def test_an_unknown_zone_is_named():
    table = pa.table({"at": pa.array(range(9), pa.timestamp("s", "Mars/Olympus")), "y": range(9)})
    with pytest.raises(dboost.DataError, match=r"Mars/Olympus.*calendar=False"):
        dboost.train(table, "y")
    assert dboost.train(table, "y", calendar=False, n_estimators=1).feature_names == ["at"]


@pytest.mark.parametrize("classes", [3, 4, 12])
def test_an_effect_that_trades_two_classes_is_found(classes):
    times, labels = (
        pd.date_range("2024", periods=8000, freq="h"),
        np.random.default_rng(0).integers(0, classes, 8000),
    )
    labels = np.where(np.isin(labels, [0, 2]), 2 * (np.arange(8000) // 24 % 7 >= 5), labels)
    model = dboost.train(
        pd.DataFrame({"at": times, "y": labels}), "y", objective="multiclass", n_estimators=2
    )
    assert {x.part for x in model.ensemble.encodings if hasattr(x, "part")} == {"weekday"}


def test_prepare_takes_the_calendar_of_its_fits():
    times = pd.date_range("2024", periods=2000, freq="h")
    with dboost.prepare(pd.DataFrame({"at": times, "y": times.hour / 2}), "y", calendar=False) as data:
        assert len(dboost.train(data, n_estimators=2).ensemble.encodings) == 1
        assert any(
            hasattr(x, "part") for x in dboost.train(data, n_estimators=2, calendar=True).ensemble.encodings
        )
