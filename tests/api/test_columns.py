"""Features, labels and weights of every type, with no preparation."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dboost
from tests.settings import ONE_STUMP, PLAIN

# The first value marks rows of label 0, and the second rows of label 1.
PAIRS = {
    "boolean": pa.array([False, True]),
    "int8": pa.array([-128, 127], pa.int8()),
    "uint64": pa.array([1, 2**64 - 1], pa.uint64()),
    "float16": pa.array(np.array([0.5, 0.75], np.float16)),
    "beyond float32": pa.array([1.7e9, 1.7e9 + 1]),
    "timestamp": pa.array([1_700_000_000_000, 1_700_000_000_001], pa.timestamp("ms", "UTC")),
    "date": pa.array([19_000, 19_001], pa.date32()),
    "duration": pa.array([1, 2], pa.duration("s")),
    "text": pa.array(["é", "e"]),
    "dictionary": pa.array(["a", "b"]).dictionary_encode(),
    "empty or missing text": pa.array(["", None]),
    "zero or null": pa.array([0, None]),
    "infinity or NaN": pa.array([np.inf, np.nan]),
    "minus infinity or NaN": pa.array([-np.inf, np.nan]),
    "infinities": pa.array([-np.inf, np.inf]),
    "large or infinite": pa.array([1e308, np.inf]),
}


def stump(values, labels, **parameters):
    return dboost.train(pa.table({"x": values, "y": labels}), "y", **ONE_STUMP | parameters)


def predict(model, values):
    return model.predict(pa.table({"x": values}))


@pytest.mark.parametrize("kind", PAIRS)
def test_two_values_are_told_apart_also_after_saving(kind, tmp_path):
    labels = np.arange(200) % 2
    stump(PAIRS[kind].take(labels), labels).save(tmp_path / "model.json")
    np.testing.assert_allclose(predict(dboost.load(tmp_path / "model.json"), PAIRS[kind]), [0, 1], atol=1e-6)


@pytest.mark.parametrize("side", [0.0, 1.0])
def test_missing_values_learn_their_side(side):
    model = stump([1.0, 2.0, np.nan, None] * 50, [0.0, 1.0, side, side] * 50)
    np.testing.assert_allclose(predict(model, [1.0, 2.0, np.nan, None]), [0, 1, side, side], atol=1e-6)


@pytest.mark.parametrize("common", [0.0, 1.0])
def test_missing_values_that_training_never_saw_follow_most_rows(common):
    values = [0.0, 1.0, common] * 50
    assert predict(stump(values, values), [np.nan]) == pytest.approx([common], abs=1e-6)


@pytest.mark.parametrize("as_text", [True, False])
def test_one_split_separates_any_set_of_categories(as_text):
    codes = np.arange(2400) % 12
    labels, values = np.isin(codes, [1, 4, 5, 10]) * 1.0, codes.astype(str) if as_text else codes
    model = stump(values, labels, categorical=None if as_text else "x")
    np.testing.assert_allclose(predict(model, values), labels, atol=1e-6)


def test_an_unseen_category_counts_as_missing_and_is_reported(caplog):
    model = stump(["a", "a", "a", "b", None] * 50, [0.0, 0.0, 0.0, 1.0, 1.0] * 50)
    np.testing.assert_allclose(predict(model, ["new", None, "a", "other"]), [1, 1, 0, 1], atol=1e-6)
    assert "2 of the values of column 'x'" in caplog.text


def test_pandas_categories_match_by_value_and_not_by_code():
    frame = pd.DataFrame({"x": pd.Categorical(["a", "b"] * 50), "y": [0.0, 1.0] * 50})
    reordered = pd.DataFrame({"x": pd.Categorical(["a", "b"], categories=["z", "b", "a"])})
    np.testing.assert_allclose(dboost.train(frame, "y", **ONE_STUMP).predict(reordered), [0, 1], atol=1e-6)


def test_times_match_across_units():
    seconds = pa.array([1_700_000_000, 1_700_000_001] * 50, pa.timestamp("s"))
    model = stump(seconds, [0.0, 1.0] * 50)
    np.testing.assert_allclose(predict(model, seconds[:2].cast(pa.timestamp("ns"))), [0, 1], atol=1e-6)


@pytest.mark.parametrize("values", [[3.0] * 4, [np.nan] * 4, ["same"] * 4], ids=str)
def test_a_feature_that_says_nothing_predicts_the_mean(values):
    assert predict(stump(values, [1.0, 2.0, 3.0, 6.0]), values) == pytest.approx([3.0] * 4)


@pytest.mark.parametrize(
    ("classes", "asked", "chosen"),
    [
        (["no", "yes"], "auto", "binary"),
        ([False, True], "auto", "binary"),
        ([-1, 7], "auto", "binary"),
        ([0.5, 2.5], "auto", "binary"),
        (["ant", "bee", "cat"], "auto", "multiclass"),
        ([3, 10, 200], "multiclass", "multiclass"),
        (["no", "yes"], "multiclass", "multiclass"),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(classes, asked, chosen):
    labels = classes[::-1] * 50
    codes = [classes.index(label) for label in labels]
    model = stump(codes, labels, **PLAIN, objective=asked)
    assert model.parameters["objective"] == chosen
    assert model.classes.tolist() == classes
    assert repr(predict(model, codes).tolist()) == repr(labels)
    chances = model.predict_proba(pa.table({"x": codes}))
    assert chances.argmax(axis=1).tolist() == codes
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_three_numbers_mean_regression():
    model = stump([1, 2, 3], [1, 2, 3], objective="auto")
    assert (model.parameters["objective"], model.classes) == ("squared_error", None)
    with pytest.raises(dboost.ModelError, match="not classes"):
        model.predict_proba(pa.table({"x": [1]}))


@pytest.mark.parametrize(
    ("columns", "objective", "culprit"),
    [
        ({"y": [1.0, np.nan, 2.0]}, "auto", "y"),
        ({"y": [1.0, np.inf, 2.0]}, "auto", "y"),
        ({"y": ["a", None, "b"]}, "auto", "y"),
        ({"y": ["a", "b", "c"]}, "binary", "y"),
        ({"y": ["a", "b", "c"]}, "squared_error", "y"),
        ({"y": ["a", "a", "a"]}, "auto", "y"),
        ({"w": [1.0, -1.0, 1.0]}, "auto", "w"),
        ({"w": [1.0, None, 1.0]}, "auto", "w"),
        ({"w": [0.0, 0.0, 0.0]}, "auto", "w"),
    ],
    ids=str,
)
def test_unusable_labels_and_weights_are_refused_by_name(columns, objective, culprit):
    data = pa.table({"x": [1, 2, 3], "y": [1, 2, 3], "w": [1, 1, 1]} | columns)
    with pytest.raises(dboost.DBoostError, match=f"'{culprit}'"):
        dboost.train(data, "y", weight="w", objective=objective)


def test_the_target_the_weight_and_excluded_columns_are_not_features(table):
    model = dboost.train(table, "amount", weight="weight", exclude=["id", "flag", "grade"], **ONE_STUMP)
    assert model.feature_names == ["level", "noise", "gappy", "steps", "moment", "colour"]


def test_prediction_needs_each_feature_with_its_type(models, table):
    without = table.drop_columns("level")
    with pytest.raises(dboost.DataError, match="Did you mean 'Level'"):
        models["flag"].predict(without.append_column("Level", table["level"]))
    with pytest.raises(dboost.DataError, match="'level' must hold numbers"):
        models["flag"].predict(without.append_column("level", table["colour"]))
