"""XGBoost and ONNX Runtime give dboost's predictions from exported models, or the export is refused."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import dboost
from dboost.errors import DBoostError, ModelError, ParameterError
from dboost.model.exporting import FORMATS, export_bytes
from dboost.model.exporting.encoded_input import encoded_names
from dboost.model.float32 import lost_in_float32
from dboost.training.driver import category_values
from tests.settings import PLAIN
from tests.tables import orders

ROWS = 1500
COLOURS = np.array(["red", "Green", "blue", 'a"b', "zinc", "amber", None], object)

each_format = pytest.mark.parametrize("format", FORMATS)
each_input = pytest.mark.parametrize("encoded", [False, True])


def fit(features, labels, **keywords):
    return dboost.train(features.assign(y=labels), target="y", **PLAIN | keywords)


def booster_of(model, encoded=False):
    return xgboost.Booster(
        {"nthread": 1}, model_file=bytearray(export_bytes(model.ensemble, "xgboost", encoded))
    )


def with_categories(frame):
    return frame.astype({name: "category" for name, column in frame.items() if column.dtype.kind == "O"})


def run_onnx(model, frame, encoded=False):
    content = export_bytes(model.ensemble, "onnx", encoded)
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, feeds = onnxruntime.InferenceSession(content, options), {}
    for wanted in session.get_inputs():
        if len(wanted.shape) == 2:
            feeds[wanted.name] = (
                model.encode(frame) if encoded else frame[model.feature_names].to_numpy(float)
            )
        elif wanted.type == "tensor(string)":
            feeds[wanted.name] = frame[wanted.name].to_numpy(object)
        elif (column := frame[wanted.name]).dtype.kind in "mM":
            start = pd.Timestamp(0, tz=column.dt.tz) if column.dtype.kind == "M" else pd.Timedelta(0)
            feeds[wanted.name] = (column - start).dt.total_seconds().to_numpy()
        else:
            feeds[wanted.name] = frame[wanted.name].to_numpy(float)
    return session.run(None, feeds)


def assert_agrees(model, frame, format, encoded=False):
    ours = model.predict(frame) if model.classes is None else model.predict_proba(frame)
    if format == "onnx":
        np.testing.assert_allclose(run_onnx(model, frame, encoded)[-1], ours, rtol=3e-7, atol=3e-7)
        return
    theirs = booster_of(model, encoded).inplace_predict(
        model.encode(frame) if encoded else with_categories(frame)
    )
    np.testing.assert_allclose(theirs, ours[:, 1] if ours.ndim > theirs.ndim else ours, rtol=5e-6, atol=5e-6)


@pytest.fixture(scope="module")
def problem():
    random = np.random.default_rng(0)
    level, gappy, absent = random.normal(size=(3, ROWS))
    colour = random.integers(0, len(COLOURS), ROWS)
    gappy[random.random(ROWS) < 0.2] = absent[random.random(ROWS) < 0.3] = np.nan
    signal = level + np.nan_to_num(gappy, nan=1) + 2 * np.isnan(absent) + colour % 3 - 2
    columns = {"idle": 1.0, "level": level, "colour": COLOURS[colour], "größe": gappy, "absent": absent}
    return pd.DataFrame(columns), signal + random.normal(0, 0.3, ROWS)


@pytest.fixture(scope="module")
def awkward():
    """A model with statistics of large categories and of their pair, dates, and big integers."""
    random = np.random.default_rng(1)
    shop, item, tick, serial = random.integers(0, [[20], [20], [50], [50]], (4, 4 * ROWS))
    frame = pd.DataFrame(
        {
            "shop": [f"shop {code}" for code in shop],
            "item": [f"item {code}" for code in item],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(tick, "s"),
            "serial[<]": 2**40 + serial,
        }
    )
    labels = random.normal(size=(20, 20))[shop, item] + shop % 3 + (tick > 20) + (serial > 30)
    return fit(frame, labels, max_depth=5), frame


CASES = {
    "regression": (lambda y: 1e4 * (y + 20), {}),
    "binary": (lambda y: y > 0, {}),
    "nearly_always": (lambda y: y > 0, {"scale_pos_weight": 1e4}),
    "multiclass": (lambda y: np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])], {}),
    "exponential": (lambda y: y > 0, {"objective": "exponential"}),
    "poisson": (lambda y: np.round(np.exp(y / 3)), {"objective": "poisson"}),
    "median": (lambda y: y, {"objective": "quantile"}),
    "forest": (lambda y: y + 5, {"boosting": "forest", "learning_rate": 0.1}),
    "no_splits": (lambda y: y, {"min_split_gain": 1e12}),
    "some_splits": (lambda y: y, {"min_split_gain": 500.0}),
}


@pytest.mark.parametrize("case", CASES)
def test_predictions_agree(problem, case):
    (frame, signal), (labels, keywords) = problem, CASES[case]
    model = fit(frame, labels(signal), **keywords)
    for format in FORMATS:
        assert_agrees(model, frame, format)
        assert_agrees(model, frame, format, encoded=True)
    if model.classes is not None:
        np.testing.assert_array_equal(run_onnx(model, frame)[0], model.predict(frame))
        assert json.loads(booster_of(model).attr("classes")) == model.classes.tolist()


@each_format
def test_ranking_and_the_best_iteration(problem, format):
    frame, signal = problem
    queries = frame.assign(query=np.arange(ROWS) // 10)
    model = fit(queries, np.digitize(signal, [0, 1]), objective="lambdarank", group="query")
    assert_agrees(dboost.Model(replace(model.ensemble, best_iteration=3)), frame, format)


@each_format
@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_custom_objective_with_several_outputs(problem, format, link):
    ensemble = fit(*problem, objective="quantile", quantile=[0.2, 0.8]).ensemble
    assert_agrees(dboost.Model(replace(ensemble, link=link, parameters={})), problem[0], format)


@each_input
def test_quantiles_and_offsets_need_onnx(problem, encoded):
    frame = problem[0].assign(exposure=np.linspace(-1, 1, ROWS))
    quantiles = fit(*problem, objective="quantile", quantile=[0.49, 0.5, 0.51])
    counts = fit(frame, np.abs(problem[1]), objective="poisson", offset="exposure")
    for model, complaint in [(quantiles, "several quantiles"), (counts, "offset column 'exposure'")]:
        assert_agrees(model, frame, "onnx", encoded)
        with pytest.raises(ModelError, match=f"{complaint}.*ONNX"):
            export_bytes(model.ensemble, "xgboost", encoded)
    np.testing.assert_array_equal(counts.encode(frame.assign(exposure=np.nan)), counts.encode(frame))


def test_new_categories_count_as_missing(problem):
    model, frame = fit(*problem), problem[0].assign(colour="new")
    assert_agrees(model, frame, "onnx")
    assert_agrees(model, frame, "xgboost", encoded=True)
    assert_agrees(
        model, problem[0].assign(colour=problem[0]["colour"].where(lambda x: x != "red")), "xgboost"
    )


def test_xgboost_recodes_a_frame_with_other_codes(problem):
    model, frame = fit(*problem), problem[0][problem[0]["colour"].isin(["blue", "zinc"])]
    frame = frame.assign(colour=pd.Categorical(frame["colour"], ["blue", "zinc"]))
    matrix = xgboost.DMatrix(frame, enable_categorical=True)
    np.testing.assert_allclose(booster_of(model).predict(matrix), model.predict(frame), atol=1e-5)


@each_format
@each_input
def test_a_split_of_missing_from_all_categories_and_of_many_categories(format, encoded):
    random = np.random.default_rng(0)
    codes = random.integers(0, 200, 4 * ROWS)
    frame = pd.DataFrame({"name": [f"n{code}" if code else None for code in codes]})
    labels = random.normal(size=200)[codes] + 100 * (codes == 0)
    assert_agrees(fit(frame, labels, category_statistics=False), frame, format, encoded)


@each_format
def test_continued_training_with_other_categories(problem, format):
    frame, signal = problem
    some = frame["colour"] != "amber"
    assert_agrees(fit(frame, signal, init_model=fit(frame[some], signal[some])), frame, format)


@each_format
@each_input
def test_infinities(problem, format, encoded):
    values = np.tile([-np.inf, -1, 0, 1, np.inf, np.nan], 20)
    frame = pd.DataFrame({"value": values})
    assert_agrees(fit(frame, np.tile([3, 0, 1, 0, 5, 90], 20)), frame, format, encoded)
    assert_agrees(fit(*problem), problem[0].assign(absent=np.resize(values, ROWS)), format, encoded)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_decimals_that_fall_on_thresholds(dtype):
    frame = pd.DataFrame({"price": (np.arange(400) / 100 + 40).round(2).astype(dtype)})
    model = fit(frame[::2], np.random.default_rng(0).normal(size=200), max_depth=12)
    assert_agrees(model, frame, "xgboost")


def test_an_array_with_integer_categories():
    random = np.random.default_rng(0)
    array = np.column_stack([random.choice([3, 7, 8, 40, np.nan], ROWS), random.normal(size=ROWS)])
    frame = pd.DataFrame(array, columns=["x0", "x1"])
    model = fit(frame, np.nan_to_num(array[:, 0]) % 3 + array[:, 1], categorical="x0")
    array[:4, 0] = 0, 5, 41, -2
    theirs = booster_of(model).predict(xgboost.DMatrix(array))
    np.testing.assert_allclose(theirs, model.predict(array), atol=1e-5)
    assert_agrees(model, pd.DataFrame(array, columns=["x0", "x1"]), "onnx")


def test_a_frame_with_large_integer_categories(problem):
    frame = problem[0].assign(code=np.resize([-5, 10**9, 7], ROWS))
    model = fit(frame, problem[1] + 3 * (frame["code"] == 7), categorical="code")
    assert_agrees(model, frame.astype({"code": "category"}), "xgboost")
    assert_agrees(model, frame, "onnx")


def test_onnx_takes_dates_big_integers_and_any_name(awkward):
    frame = awkward[1].rename(columns={"shop": "prediction"})
    labels = frame["when"].dt.second + frame["serial[<]"] % 64 + frame["prediction"].str.len() * 9
    assert_agrees(fit(frame, labels, category_statistics=False), frame, "onnx")


@each_format
def test_encoded_models_hold_every_feature(awkward, format):
    model, frame = awkward
    assert_agrees(model, frame, format, encoded=True)
    assert_agrees(model, frame.assign(shop=np.resize(["new", None], len(frame))), format, encoded=True)
    names, matrix = encoded_names(model.ensemble), model.encode(frame)
    assert (matrix.dtype, matrix.shape) == (np.float32, (len(frame), len(set(names))))
    assert any(" & " in name for name in names)
    assert booster_of(model, encoded=True).feature_names == names


ORDER_LABELS = {
    "numbers": (lambda y: y, {}),
    "vector leaves": (lambda y: np.digitize(y, [0, 2, 4]), {"objective": "multiclass", "n_estimators": 6}),
    "native splits": (lambda y: y, {"category_statistics": False}),
    "survival": (lambda y: np.exp(y / 3), {"event": "seen", "aft_scale": 1.0}),
}


@pytest.mark.parametrize("case", ORDER_LABELS)
def test_onnx_holds_a_default_model_with_new_and_missing_categories(case, tmp_path):
    frame, (labels, keywords) = orders(6000), ORDER_LABELS[case]
    frame = frame.assign(y=labels(frame.pop("amount")), seen=np.arange(len(frame)) % 5 > 0)
    model = reloaded(
        dboost.train(frame, "y", categorical="item", **{"n_estimators": 20} | keywords), tmp_path
    )
    assert any(len(x.columns) == 2 for x in model.ensemble.encodings) or case == "native splits"
    new = orders(2000, seed=1, shops=500).assign(seen=True)
    new.loc[::7, "item"], new.loc[::9, "region"] = -5.5, "new"
    assert_agrees(model, new, "onnx")


def test_onnx_holds_statistics_of_a_matrix_and_of_very_large_integers(monkeypatch):
    monkeypatch.setattr(category_values, "_CATEGORIES_A_PASS", 128)
    codes, level = np.random.default_rng(0).integers(0, [[300], [9]], (2, 4 * ROWS))
    for first in (0, 2**60):
        frame = pd.DataFrame({"id": first + codes, "level": level})
        model = fit(frame, np.sin(codes) + level / 9, categorical="id")
        assert_agrees(model, frame.assign(id=frame["id"] + 20), "onnx")


def test_statistics_that_lack_their_categories_say_so_and_get_them_by_training_on(awkward):
    model, frame = awkward
    encodings = tuple(
        replace(x, categories=None) if hasattr(x, "meaning") else x for x in model.ensemble.encodings
    )
    old = dboost.Model(replace(model.ensemble, encodings=encodings))
    with pytest.raises(ModelError, match=r"'item', 'shop' \(categories of which the model has only hashes"):
        export_bytes(old.ensemble, "onnx")
    assert_agrees(fit(frame, model.predict(frame), init_model=old, n_estimators=1), frame, "onnx")


def test_refusals_name_the_columns_and_the_way_out(awkward):
    with pytest.raises(ModelError, match="encoded=True") as refusal:
        export_bytes(awkward[0].ensemble, "xgboost")
    complaints = ["'item', 'shop' (target", "'when' (dates)", "(numbers that float32", "(a name with"]
    assert all(complaint in str(refusal.value) for complaint in complaints)


@pytest.mark.parametrize(
    ("values", "categorical", "formats"),
    [
        (1000 + np.random.default_rng(0).random(200) / 100, [], ["xgboost"]),
        ([2**24, 2**24 + 1], [], ["xgboost"]),
        ([1e50, 1e60], [], ["xgboost"]),
        ([0.5, 1.5], ["odd"], ["xgboost"]),
        ([-1, 5000], ["odd"], ["xgboost"]),
        ([2**60, 2**60 + 1], ["odd"], ["xgboost"]),
        ([b"\xff", b"\xfe"], [], FORMATS),
    ],
)
def test_columns_that_are_refused(values, categorical, formats):
    frame = pd.DataFrame({"odd": list(values) * 10})
    model = fit(frame, np.tile(np.arange(len(values)) + 0.5, 10), objective="huber", categorical=categorical)
    for format in formats:
        with pytest.raises(ModelError, match="'odd'"):
            export_bytes(model.ensemble, format)
        assert_agrees(model, frame, format, encoded=True)


def test_contributions_start_from_the_mean_by_cover(problem):
    model, frame = fit(*problem), with_categories(problem[0])
    matrix = xgboost.DMatrix(frame, enable_categorical=True)
    contributions = booster_of(model).predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(frame), atol=1e-5)
    np.testing.assert_allclose(contributions[:, -1], model.predict(frame).mean(), atol=1e-5)
    assert not contributions[:, model.feature_names.index("idle")].any()


@each_format
def test_scores_beyond_float32_are_refused(problem, format):
    with pytest.raises(ModelError, match="too large"):
        export_bytes(fit(problem[0], 1e50 * problem[1]).ensemble, format)


def test_an_unused_text_column_is_missing_for_xgboost(problem):
    model = fit(problem[0].assign(idle="same"), problem[1])
    theirs = booster_of(model).inplace_predict(with_categories(problem[0].assign(idle=np.nan)))
    np.testing.assert_allclose(theirs, model.predict(problem[0].assign(idle="same")), atol=1e-5)


def test_an_unknown_format_and_a_missing_extra(awkward, monkeypatch):
    with pytest.raises(ParameterError, match="Did you mean 'onnx'"):
        export_bytes(awkward[0].ensemble, "onx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(DBoostError, match=r"\[onnx\]"):
        export_bytes(awkward[0].ensemble, "onnx")


def test_categories_beyond_ascii_need_onnx_or_encoding(problem):
    frame, labels = problem
    frame = frame.replace({"Green": "Grün", "blue": "青"})
    model = fit(frame, labels)
    with pytest.raises(ModelError, match=r"'colour' \(categories that are not ASCII"):
        export_bytes(model.ensemble, "xgboost")
    assert_agrees(model, frame, "xgboost", encoded=True)
    assert_agrees(model, frame, "onnx")


def reloaded(model, folder):
    model.save(folder / "model.json")
    return dboost.load(folder / "model.json")


def without_record(model):
    """As format version 1 has it."""
    encodings = tuple(
        x if x.categorical else replace(x, lost_in_float32=None) for x in model.ensemble.encodings
    )
    return dboost.Model(replace(model.ensemble, encodings=encodings))


TWINS = {
    "sine": (np.sin(np.pi / 3), np.nextafter(np.sin(np.pi / 3), 1), [-1, 0.25]),
    "sum": (0.3, 0.1 + 0.2, np.arange(40, 200) / 100),
    "around a half": (0.5 - 2.0**-40, 0.5 + 2.0**-40, [0, 1]),
    "tiny": (-1e-60, 1e-60, [1]),
    "among many": (1 / 3, 1 / 3 + 1e-12, np.random.default_rng(0).normal(size=2000)),
}


@pytest.mark.parametrize("case", TWINS)
def test_a_split_between_values_that_float32_merges_is_refused(case, tmp_path):
    lower, upper, others = TWINS[case]
    frame = pd.DataFrame({"x": np.r_[[lower, upper] * 200, np.resize(others, 2000)]})
    model = reloaded(fit(frame, 9.0 * (frame["x"] == upper) + frame["x"]), tmp_path)
    continued = fit(frame.round(1), frame["x"], init_model=model)
    for refused in (model, continued, *([without_record(model)] if case in ("sine", "sum") else [])):
        with pytest.raises(ModelError, match=r"'x' \(numbers that float32"):
            export_bytes(refused.ensemble, "xgboost")
    assert_agrees(model, frame, "xgboost", encoded=True)
    assert_agrees(model, frame, "onnx")


def test_merged_values_do_no_harm_where_no_tree_parts_them(problem):
    frame = pd.DataFrame({"x": [0.3, 0.1 + 0.2, 0.7] * 100})
    assert_agrees(
        fit(frame, 1.5 * (frame["x"] > 0.5), objective="squared_error", max_depth=1), frame, "xgboost"
    )
    assert_agrees(without_record(fit(*problem)), problem[0], "xgboost")


def test_a_chance_pair_among_many_values_is_not_refused():
    values = np.random.default_rng(0).normal(size=5000)
    sample = np.r_[values, values[0] + 1e-12]
    assert lost_in_float32(values[:1], sample, None) == ()
    assert lost_in_float32(values[:1], np.r_[sample, sample[[0, -1] * 5]], None) == (values[0],)


def sparse_problem():
    random = np.random.default_rng(0)
    dense = random.normal(size=(ROWS, 4)) * (random.random((ROWS, 4)) < 0.6)
    dense[:, 3] = random.choice([0, 2, 5, 70], ROWS)
    return dense, dense[:, :3].sum(axis=1) + 2 * np.isin(dense[:, 3], [0, 5])


def exported(model, folder, **keywords):
    model.export(folder / "theirs.json", "xgboost", **keywords)
    return xgboost.Booster({"nthread": 1}, model_file=folder / "theirs.json")


@pytest.mark.parametrize("categorical", [(), "x3"])
def test_absent_entries_of_a_sparse_matrix_are_zeros(categorical, tmp_path):
    dense, labels = sparse_problem()
    matrix, estimator = (
        scipy.sparse.csr_matrix(dense),
        dboost.DBoostRegressor(**PLAIN, categorical=categorical),
    )
    model = reloaded(estimator.fit(matrix, labels).model_, tmp_path)
    boosters = exported(model, tmp_path), exported(estimator.fit(dense, labels).model_, tmp_path, sparse=True)
    for booster in boosters:
        for data in (matrix, matrix.tocsc(), dense):
            np.testing.assert_allclose(
                booster.predict(xgboost.DMatrix(data)), model.predict(dense), atol=1e-5
            )
    assert_agrees(model, pd.DataFrame(dense, columns=model.feature_names), "onnx")


def test_a_sparse_matrix_with_nan_exports_only_for_dense_input(tmp_path):
    dense, labels = sparse_problem()
    dense[::7, 1] = np.nan
    model = (
        dboost.DBoostRegressor(**PLAIN)
        .fit(scipy.sparse.csr_matrix(dense), labels + 9 * np.isnan(dense[:, 1]))
        .model_
    )
    with pytest.raises(ModelError, match=r"hold 'x1' \(NaN beside absent entries"):
        exported(reloaded(model, tmp_path), tmp_path)
    theirs = exported(model, tmp_path, sparse=False).inplace_predict(dense)
    np.testing.assert_allclose(theirs, model.predict(dense), atol=1e-5)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_integer_categories_of_every_width(dtype, tmp_path):
    largest = min(np.iinfo(dtype).max, 2**40)
    codes = {"small": np.resize([3, 7, 100], 300), "large": np.resize([largest, 1], 300)}
    frame = pd.DataFrame(codes).astype(dtype).astype("category").assign(text="a")
    model = reloaded(fit(frame, (codes["small"] == 7) + 2.0 * (codes["large"] == 1)), tmp_path)
    assert_agrees(model, frame, "onnx")
    theirs = booster_of(model).inplace_predict(frame.assign(text=np.nan))
    np.testing.assert_allclose(theirs, model.predict(frame), atol=1e-5)


def test_a_fit_outlives_a_source_that_cannot_name_its_categories(tmp_path, caplog):
    orders(3000).to_parquet(path := tmp_path / "orders.parquet")
    with dboost.prepare(path, "amount", features=["shop", "price"]) as data:
        first = dboost.train(data, n_estimators=3)
        path.unlink()
        assert export_bytes(dboost.train(data, n_estimators=3).ensemble, "onnx") == export_bytes(
            first.ensemble, "onnx"
        )
        assert not caplog.text
        assert dboost.train(data, n_estimators=3, valid=0.5).best_iteration == 3
        assert "lacks its categories' values" in caplog.text
