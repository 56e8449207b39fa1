"""Categories that are too many for bins."""

import weakref

import numpy as np
import pyarrow as pa
import pytest
import xgboost

import dboost
from dboost.model.encodings import Statistic
from dboost.training.target_encoding import encoder, evidence
from tests.disturbing import SPILLED, text_of
from tests.settings import PLAIN

SETTINGS = PLAIN | {"target": "y", "n_estimators": 20, "category_statistics": True}
EFFECTS = np.random.default_rng(0).normal(size=1000)


def shops(rows, seed):
    """The noise has size 0.3, and the shop's effect size 1."""
    random = np.random.default_rng(seed)
    shop, (x, noise) = random.integers(0, 1000, rows), random.normal(size=(2, rows))
    return pa.table({"shop": shop.astype(str), "x": x, "y": EFFECTS[shop] + x + 0.3 * noise})


@pytest.fixture(scope="module")
def model():
    return dboost.train(shops(20_000, 1), valid=shops(3000, 2), **SETTINGS)


def test_the_signal_is_learnt_and_survives_saving(model, tmp_path):
    model.save(tmp_path / "model.json")
    loss = dboost.evaluate(tmp_path / "model.json", shops(3000, 2))["rmse"]
    assert loss == model.history["valid"]["rmse"][-1] < 0.45


def test_a_new_shop_is_an_average_one(model, caplog):
    assert abs(model.predict(pa.table({"shop": ["new"], "x": [0.0]}))[0]) < 0.3
    assert "'shop'" in caplog.text


def test_a_missing_category_scores_alone_as_it_does_among_others(model, models, table):
    for fitted, rows, name in [(model, shops(2, 3), "shop"), (models["amount"], table[:2], "colour")]:
        others = rows.drop_columns(name)
        together = others.append_column(name, pa.array([None, rows[name][1].as_py()]))
        for missing in (pa.nulls(1), pa.array([np.nan]), pa.nulls(1, pa.string())):
            assert fitted.predict(others[:1].append_column(name, missing)) == fitted.predict(together)[0]


def test_categories_beyond_the_first_block_count_as_much(monkeypatch):
    monkeypatch.setattr(encoder, "_BLOCK_CATEGORIES", 300)
    model = dboost.train(shops(20_000, 1), valid=shops(3000, 2), **SETTINGS)
    assert dboost.evaluate(model, shops(3000, 2))["rmse"] == model.history["valid"]["rmse"][-1] < 0.45


def test_continuing_equals_one_long_run(model):
    half = SETTINGS | {"n_estimators": 10}
    continued = dboost.train(shops(20_000, 1), init_model=dboost.train(shops(20_000, 1), **half), **half)
    np.testing.assert_array_equal(continued.predict(shops(500, 2)), model.predict(shops(500, 2)))


@pytest.mark.parametrize("values", [200, 3000, 10**9])
def test_random_ids_do_not_hurt(values):
    ids = np.random.default_rng(5).integers(0, values, 10_000).astype(str)
    table = shops(10_000, 1).append_column("id", pa.array(ids))
    without, with_ids = (
        dboost.train(table, features=names, valid=0.3, **SETTINGS).history["valid"]["rmse"][-1]
        for names in (["x"], ["x", "id"])
    )
    assert with_ids < 1.005 * without


def test_a_pair_that_tells_nothing_one_by_one_is_learnt():
    first, second = np.random.default_rng(1).integers(0, 30, (2, 20_000))
    table = pa.table({"a": first, "b": second, "y": EFFECTS[30 * first + second]})
    model = dboost.train(table, categorical=["a", "b"], valid=0.2, **SETTINGS)
    assert model.history["valid"]["rmse"][-1] < 0.3


def test_held_out_labels_never_reach_a_folds_model():
    table = shops(9000, 1)
    labels = table["y"].to_numpy().copy()
    labels[6000:] = labels[6000:][::-1]
    first, second = (
        dboost.cv(data, folds=2, strategy="time", **SETTINGS).models[-1]
        for data in (table, table.set_column(2, "y", pa.array(labels)))
    )
    assert first.history["valid"]["rmse"][-1] < 0.6 < second.history["valid"]["rmse"][-1]
    np.testing.assert_array_equal(first.predict(table), second.predict(table))


@pytest.mark.parametrize("copied", ["all rows", "the positive rows"])
def test_copies_of_a_row_do_not_leak_its_label(copied):
    random = np.random.default_rng(0)
    columns = {
        name: random.integers(0, size, 6000).astype(str) for name, size in (("user", 1500), ("town", 40))
    }
    table = pa.table(columns | {f"x{i}": random.normal(size=6000) for i in range(3)})
    labels = random.random(6000) < 0.3
    rows = np.arange(6000) if copied == "all rows" else np.flatnonzero(labels)
    repeated = table.append_column("y", [labels]).take(np.concatenate([np.arange(6000), np.tile(rows, 3)]))
    model = dboost.train(repeated, "y", **PLAIN)
    assert not any(
        isinstance(encoding, Statistic) and "user" in encoding.columns
        for encoding in model.ensemble.encodings
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_alike_rows_are_observations_where_a_category_is_all_there_is(noise):
    random = np.random.default_rng(0)
    users, effects = random.integers(0, 600, 12_000), random.normal(size=600)
    beside = {"age": random.normal(size=600)[users]} | ({"town": (users % 40).astype(str)} if noise else {})
    table = pa.table(
        {"user": users.astype(str), **beside, "y": effects[users] + random.normal(0, noise, 12_000)}
    )
    assert np.corrcoef(dboost.train(table, "y", **PLAIN).predict(table), effects[users])[0, 1] > 0.9


@pytest.mark.parametrize(("groups", "seed"), [(1, 0), (2, 0), (2, 1), (2, 2)])
def test_a_few_groups_do_not_cost_the_statistics(groups, seed):
    rows = shops(20_000, 1).append_column("site", pa.array(np.arange(20_000) % groups))
    model = dboost.train(rows, group="site", **SETTINGS | {"random_state": seed})
    new = shops(3000, 2)
    assert np.std(model.predict(new) - new["y"].to_numpy()) < 0.5


def test_a_trend_in_time_does_not_blur_the_effects():
    def rising(rows, day):
        return rows.to_pandas().assign(day=day, y=lambda frame: frame.y + day / 10)

    model = dboost.train(rising(shops(20_000, 1), np.arange(20_000) // 200), time="day", **SETTINGS)
    later = rising(shops(3000, 2), 100)
    assert np.std(model.predict(later) - later.y) < 0.55


def test_the_sums_of_finished_columns_are_not_kept(monkeypatch):
    made, alive, tally = [], [], evidence.Examiner.tally

    def counting(*arguments):
        alive.append(sum(sums() is not None for sums in made))
        made.append(weakref.ref(sums := tally(*arguments)))
        return sums

    monkeypatch.setattr(evidence.Examiner, "tally", counting)
    ids = {f"id{x}": np.random.default_rng(x).integers(0, 400, 2000).astype(str) for x in range(8)}
    dboost.train(pa.table(ids | {"y": shops(2000, 9)["y"]}), **SETTINGS | {"n_estimators": 1})
    assert len(made) >= 8
    assert max(alive) <= 2


def test_folds_do_not_depend_on_whether_pages_spill():
    """Spilled keys share one buffer, and the coarser column decides whether copies share a fold."""
    random = np.random.default_rng(0)
    towns = random.integers(0, 300, 4000)
    rows = {"town": towns.astype(str), "user": np.arange(4000).astype(str), "x": random.normal(size=4000)}
    table = pa.table(rows | {"y": EFFECTS[towns] + random.normal(size=4000)})
    assert text_of(dboost.train(table, "y", **PLAIN, **SPILLED)) == text_of(dboost.train(table, "y", **PLAIN))


def sloped(values, rows, seed):
    """Each shop has a slope of its own, and no effect by itself."""
    random = np.random.default_rng(seed)
    shop, (x, noise) = random.integers(0, values, rows), random.normal(size=(2, rows))
    return pa.table({"shop": shop.astype(str), "x": x, "y": (EFFECTS[shop] + 0.5) * x + 0.3 * noise})


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("values", [250, 260, 700])
def test_slopes_are_learnt_on_either_side_of_one_byte(values, statistics):
    settings = SETTINGS | {"max_depth": 6, "category_statistics": statistics}
    model = dboost.train(sloped(values, 30_000, 1), **settings)
    assert dboost.evaluate(model, sloped(values, 3000, 2), "r2")["r2"] > 0.88


def test_native_splits_on_a_large_column_are_saved_shown_and_exported(tmp_path, caplog):
    rows = sloped(600, 12_000, 1)
    dboost.train(rows, **SETTINGS | {"category_statistics": False}).save(tmp_path / "model.json")
    (model := dboost.load(tmp_path / "model.json")).export(tmp_path / "xgboost.json", "xgboost")
    frame, booster = (
        rows.select(["shop", "x"]).to_pandas(),
        xgboost.Booster(model_file=tmp_path / "xgboost.json"),
    )
    theirs = booster.inplace_predict(frame.astype({"shop": "category"}))
    np.testing.assert_allclose(theirs, model.predict(rows), atol=1e-4)
    assert "shop in {" in repr(model.tree(0)) or "shop not in {" in repr(model.tree(0))
    assert "does not know" not in caplog.text
    model.predict(pa.table({"shop": ["new", "1"], "x": [0.0, 0.0]}))
    assert "does not know the category in 1 of the values of column 'shop'" in caplog.text


@pytest.mark.parametrize("classes", [12, 40])
def test_a_large_column_decides_every_class(classes):
    shop = np.random.default_rng(0).integers(0, 400, 8000)
    rows = pa.table({"shop": shop.astype(str), "y": (shop * 7 % classes).astype(str)})
    model = dboost.train(rows[:7000], **SETTINGS | {"n_estimators": 5})
    assert dboost.evaluate(model, rows[7000:])["accuracy"] > 0.99


def test_only_the_listed_columns_get_statistics():
    rows = shops(20_000, 1)
    rows = rows.append_column("till", rows["shop"])
    model = dboost.train(rows, **SETTINGS | {"category_statistics": ["till"], "colsample_bynode": 0.5})
    assert {x.columns for x in model.ensemble.encodings if isinstance(x, Statistic)} == {("till",)}


def test_a_pair_gives_no_credit_for_what_one_column_does_alone():
    """Nearly all rows are from one country, and the few others do differ."""
    random = np.random.default_rng(0)
    job, country = (
        random.integers(0, 8, 30_000),
        random.integers(0, 30, 30_000) * (random.random(30_000) < 0.1),
    )
    y = 2 * EFFECTS[job] + (country > 0) * 0.5 * EFFECTS[8 * country + job] + random.normal(0, 0.5, 30_000)
    model = dboost.train(
        pa.table({"job": job, "country": country, "y": y}),
        "y",
        categorical=["job", "country"],
        colsample_bynode=0.5,
    )
    gains = model.feature_importances()
    assert any(len(encoding.columns) == 2 for encoding in model.ensemble.encodings)
    assert gains["country"] < 0.05 * gains["job"]
