"""Several targets in one model, against a model for each and against scikit-learn's metrics."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from scipy.special import expit
from sklearn import metrics

import dboost
from dboost.cli.commands import commands
from dboost.model.document import from_document, to_document
from dboost.reports.data_charts import DataCharts
from dboost.training.protocol import fit_spec
from tests.settings import PLAIN

NUMBERS, LABELS, COUNTS = ["tiny", "huge", "shifted"], ["common", "rare", "never"], ["few", "dust", "lots"]
PLAIN_NUMBERS = ["first", "second", "third"]
X = ["x0", "x1", "x2"]
SHORT = PLAIN | {"features": X, "n_estimators": 5}
FACTORS, SHIFTS = np.array([1e-9, 1e9, 1e-3]), np.array([0, 0, 1e6])


def draw(rows, seed):
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=(rows, 3)), random.integers(0, 300, rows)
    numbers = np.column_stack([x[:, 0], x[:, 0] * x[:, 1], x[:, 2] + shop % 3]) + random.normal(
        0, 0.3, (rows, 3)
    )
    counts = random.poisson(np.exp(x / 2) * [0.2, 5, 5]) * [1, 1e-9, 1e9]
    values = np.column_stack([x, numbers, numbers * FACTORS + SHIFTS, counts])
    return pd.DataFrame(values, columns=[*X, *PLAIN_NUMBERS, *NUMBERS, *COUNTS]).assign(
        common=numbers[:, 0] > 0,
        rare=(numbers[:, 1] > 1).astype(np.int8),
        never=0.0,
        constant=0.1,
        shop=[f"shop {number}" for number in shop],
        w=random.integers(0, 3, rows),
    )


TRAIN, TEST = draw(3000, 0), draw(1000, 1)


@pytest.fixture(scope="module")
def regression():
    return dboost.train(TRAIN, [*NUMBERS, "constant"], valid=TEST, weight="w", **SHORT)


@pytest.fixture(scope="module")
def multi_label():
    return dboost.train(TRAIN, LABELS, valid=TEST, weight="w", **SHORT)


@pytest.fixture(params=["regression", "multi_label"])
def model(request):
    return request.getfixturevalue(request.param)


def each_alone(names, **options):
    return np.column_stack([dboost.train(TRAIN, name, **options).predict_raw(TEST) for name in names])


@pytest.mark.parametrize("options", [{}, {"boosting": "forest", "sampling": "uniform", "offset": "x0"}])
def test_each_target_gets_the_model_that_it_would_get_alone(options):
    names = NUMBERS[1:] if options else NUMBERS
    errors = dboost.train(TRAIN, names, **SHORT, **options).predict(TEST) - each_alone(
        names, **SHORT, **options
    )
    assert np.abs(errors / TRAIN[names].std().to_numpy()).max() < (1e-3 if options else 1e-5)


def test_each_label_gets_the_model_that_it_would_get_alone(multi_label):
    chances = multi_label.predict_proba(TEST)
    np.testing.assert_allclose(chances[:, :2], expit(each_alone(LABELS[:2], weight="w", **SHORT)), rtol=1e-6)
    assert chances[:, 2].max() < 1e-11
    np.testing.assert_array_equal(multi_label.predict(TEST), (chances > 0.5).astype(np.int64), strict=True)


@pytest.mark.parametrize("objective", ["poisson", "tweedie"])
def test_counts_in_any_unit_get_the_models_that_they_would_get_alone(objective):
    options = SHORT | {
        "objective": objective,
        "reg_lambda": 0,
        "min_child_weight": 0,
        "min_samples_leaf": 100,
    }
    scores = dboost.train(TRAIN, [*COUNTS, "never"], **options).predict_raw(TEST)
    np.testing.assert_allclose(scores[:, :3], each_alone(COUNTS, **options), atol=1e-4)
    assert scores[:, 3].max() < -20


@pytest.mark.parametrize(
    "options",
    [
        {"vector_leaves": True},
        {"sampling": "gradient", "subsample": 0.5, "resample_every": 2},
        {"features": [*X, "shop"], "vector_leaves": True},
        {"reg_lambda": 5.0, "is_large": True},
    ],
)
def test_the_scales_of_the_targets_change_nothing(options, monkeypatch):
    if (options := SHORT | options).pop("is_large", False):
        monkeypatch.setattr(fit_spec, "MANY_ROWS", 1000)
    scaled, plain = (dboost.train(TRAIN, names, **options) for names in (NUMBERS, PLAIN_NUMBERS))
    np.testing.assert_allclose((scaled.predict(TEST) - SHIFTS) / FACTORS, plain.predict(TEST), atol=1e-3)
    assert scaled.history["train"]["scaled_rmse"] == pytest.approx(
        plain.history["train"]["scaled_rmse"], 1e-4
    )
    assert plain.history["train"]["scaled_rmse"][-1] < 0.8


def test_vector_leaves_are_the_default_from_ten_targets_that_fit_float32():
    names = [f"y{i}" for i in range(10)]
    frame = TRAIN[:200].assign(**dict.fromkeys(names, TRAIN["first"]))
    assert dboost.train(frame, names, **SHORT).parameters["vector_leaves"]
    for extreme in (1e-50, 1e50):
        model = dboost.train(frame.assign(y9=frame["y9"] * extreme), names, **SHORT)
        assert not model.parameters["vector_leaves"]
        np.testing.assert_allclose(model.predict(TEST)[:, 9] / extreme, model.predict(TEST)[:, 0], atol=1e-6)


def test_regression_metrics_are_those_of_scikit_learn(regression):
    y, predicted, w = TEST[regression.target_names].to_numpy(), regression.predict(TEST), TEST["w"]
    assert (predicted[:, 3] == 0.1).all()
    spreads = [*TRAIN.loc[TRAIN["w"] > 0, NUMBERS].std(ddof=0), 1]
    expected = {
        "scaled_rmse": metrics.mean_squared_error(y / spreads, predicted / spreads, sample_weight=w) ** 0.5,
        "rmse": metrics.root_mean_squared_error(y, predicted, sample_weight=w),
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=w),
        "r2": metrics.r2_score(y, predicted, sample_weight=w),
    }
    assert dboost.evaluate(regression, TEST, list(expected)) == pytest.approx(expected, rel=1e-6)


def test_label_metrics_are_those_of_scikit_learn(multi_label):
    y, w = TEST[LABELS].to_numpy(int), TEST["w"]
    chances, decided = multi_label.predict_proba(TEST), multi_label.predict(TEST)
    losses = [metrics.log_loss(y[:, i], chances[:, i], sample_weight=w, labels=[0, 1]) for i in range(3)]
    expected = {
        "log_loss": np.mean(losses),
        "accuracy": 1 - metrics.hamming_loss(y, decided, sample_weight=w),
        "subset_accuracy": metrics.accuracy_score(y, decided, sample_weight=w),
        "auc": metrics.roc_auc_score(y[:, :2], chances[:, :2], sample_weight=w),
        "average_precision": metrics.average_precision_score(y[:, :2], chances[:, :2], sample_weight=w),
    }
    assert dboost.evaluate(multi_label, TEST, list(expected)) == pytest.approx(expected, rel=1e-9)


def test_a_saved_model_reproduces_its_validation_score_on_other_columns(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    renamed = {name: name.upper() for name in model.target_names}
    scores = dboost.evaluate(path, TEST.rename(columns=renamed), target=list(renamed.values()))
    assert scores == {name: values[-1] for name, values in model.history["valid"].items()}
    with pytest.raises(dboost.ParameterError, match="as many columns"):
        dboost.evaluate(model, TEST, target="first")
    (document := to_document(model.ensemble))["target"]["spreads"] = [1.0]
    with pytest.raises(dboost.ModelError, match="targets do not fit"):
        from_document(document, "it")


def test_outputs_are_named_after_the_targets(model, tmp_path):
    names = model.target_names
    dboost.predict(model, TEST, tmp_path / "out", contributions=True)
    written = pd.read_parquet(tmp_path / "out")
    np.testing.assert_array_equal(written[[f"prediction_{x}" for x in names]], model.predict(TEST))
    if names == LABELS:
        np.testing.assert_array_equal(written[[f"probability_{x}" for x in names]], model.predict_proba(TEST))
    contributions = model.contributions(TEST)
    np.testing.assert_array_equal(written[f"contribution_{names[1]}_x0"], contributions[:, 1, 0])
    np.testing.assert_allclose(contributions.sum(axis=2), model.predict_raw(TEST), rtol=1e-8)
    assert list(model.predict(dd.from_pandas(TEST[X], 2)).columns) == names
    assert model.partial_dependence(TEST, "x0", points=4).averages.shape == (4, len(names))


def test_exports_predict_the_same(model, tmp_path):
    xgboost, onnxruntime = map(pytest.importorskip, ("xgboost", "onnxruntime"))
    expected = [model.predict(TEST), *([model.predict_proba(TEST)] if model.target_names == LABELS else [])]
    model.export(tmp_path / "x.json", "xgboost")
    model.export(tmp_path / "x.onnx", "onnx")
    of_onnx = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"features": TEST[X].to_numpy()})
    of_xgboost = xgboost.Booster(model_file=tmp_path / "x.json").inplace_predict(TEST[X].to_numpy())
    for found, wanted in zip([*of_onnx, of_xgboost], [*expected, expected[-1]], strict=True):
        assert (np.abs(found - wanted) <= 1e-5 * np.abs(wanted).max(axis=0)).all()


def test_every_way_of_running_gives_one_model(two_workers, tmp_path):
    pq.write_table(pa.Table.from_pandas(TRAIN[:900]), path := tmp_path / "data.parquet", row_group_size=250)
    learning, columns = PLAIN | {"valid": 0.2, "n_estimators": 4}, {"target": NUMBERS, "features": X}
    expected = to_document(dboost.train(path, **columns, **learning).ensemble)
    saving = columns | learning | {"checkpoint": tmp_path / "checkpoint"}
    dboost.train(path, **saving, callbacks=[lambda state: state.round == 2])
    models = [dboost.train(path, **saving), dboost.train(path, **columns, **learning, client=two_workers)]
    models.append(dboost.train(path, **columns, **learning, memory_limit="1MiB"))
    for _ in range(2):
        with dboost.prepare(path, **columns, keep=tmp_path / "kept") as prepared:
            models.append(dboost.train(prepared, **learning))
    assert all(to_document(model.ensemble) == expected for model in models)


def test_a_model_is_continued_with_its_targets(model):
    longer = dboost.train(TRAIN, init_model=model, n_estimators=2)
    whole = dboost.train(TRAIN, model.target_names, weight="w", **SHORT | {"n_estimators": 7})
    np.testing.assert_array_equal(longer.predict_raw(TEST), whole.predict_raw(TEST))
    for names in (model.target_names[::-1], "first"):
        with pytest.raises(dboost.ParameterError, match="in that order"):
            dboost.train(TRAIN, names, init_model=model)


def test_a_list_column_stands_for_its_elements_and_one_name_for_itself():
    table = pa.Table.from_pandas(TRAIN[X]).append_column("y", pa.array(TRAIN[NUMBERS].to_numpy().tolist()))
    expected = dboost.train(TRAIN, NUMBERS, **SHORT).predict(TEST)
    np.testing.assert_array_equal(
        dboost.train(table, "y", **PLAIN | {"n_estimators": 5}).predict(TEST), expected
    )
    assert [column.role for column in dboost.inspect(table, "y").columns] == ["feature"] * 3 + ["target"] * 3
    assert dboost.train(TRAIN, ["first"], **SHORT).predict(TEST).shape == (len(TEST),)


def test_the_flag_is_repeated(tmp_path):
    TRAIN[X + LABELS].to_parquet(data := str(tmp_path / "data.parquet"))
    out, flags = str(tmp_path / "model.json"), [f"--target={name}" for name in LABELS]
    CliRunner().invoke(
        commands, ["train", data, *flags, "--n-estimators=2", "--out", out], catch_exceptions=False
    )
    printed = CliRunner().invoke(commands, ["evaluate", out, data, *flags, "--json"]).stdout
    assert dboost.load(out).target_names == LABELS
    assert json.loads(printed) == dboost.evaluate(out, data)


@pytest.mark.parametrize(
    ("value", "objective", "complaint"),
    [(None, "auto", "no value"), (np.inf, "auto", "inf"), (2.0, "binary", "2.0"), (-1.0, "poisson", "-1.0")],
)
def test_a_bad_label_is_located(value, objective, complaint, tmp_path):
    frame = TRAIN[:50].copy()
    frame.loc[7, "never"] = value
    frame.to_parquet(path := tmp_path / "bad.parquet")
    with pytest.raises(dboost.DataError, match=rf"'never' has {complaint} in row 7 of .*bad.parquet"):
        dboost.train(path, LABELS, objective=objective, **SHORT)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": ["first", "shop"]}, "'shop' must hold numbers"),
        ({"target": ["first", "first"]}, "different names"),
        ({"target": ["first", "x1"]}, "'x1' cannot also be a feature"),
        ({"objective": "huber"}, "huber takes one target"),
        ({"scale_pos_weight": 2}, "scale_pos_weight does not go with several"),
        ({"strategy": "stratified"}, "not several targets"),
    ],
)
def test_what_has_no_meaning_is_refused(options, complaint):
    with pytest.raises(dboost.DBoostError, match=complaint):
        dboost.cv(TRAIN[:50], **{"target": LABELS} | SHORT | options)


def test_the_report_charts_each_target(regression, multi_label):
    rows = pa.RecordBatch.from_pandas(TEST[:50])
    of_numbers, of_labels = (
        DataCharts(x._predictor, "rows", 50, rows, x.ensemble.target, {}) for x in (regression, multi_label)
    )
    predicted, labels = of_numbers.quality()["Residuals of huge"].args
    np.testing.assert_array_equal([predicted, labels], [regression.predict(rows)[:, 1], rows["huge"]])
    assert np.abs(list(of_numbers.dependence()["x0"].args[1].values())).max() < 5
    curves = of_labels.quality()["ROC"].args[0]
    assert list(curves) == ["common", "rare"]
    _, is_one, weights = curves["rare"]
    assert weights[is_one].sum() == (TEST["rare"] * TEST["w"])[:50].sum()
