"""SHAP values against their definition, and partial dependence against its."""

import math
from itertools import combinations

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost
from tests.settings import PLAIN
from tests.tables import FEATURES, coarse_problem, features_and, table_of


def expected_given(nodes, row, known, index=0):
    """The tree's mean value when only the features in `known` are."""
    node = nodes[index]
    if not (left := node["left"]):
        return node["value"]
    if node["feature"] in known:
        value = row[node["feature"]]
        right = node["goes_right"][0] & 1 if np.isnan(value) else value > node["threshold"]
        return expected_given(nodes, row, known, left + int(right))
    sides = [nodes[x]["cover"] * expected_given(nodes, row, known, x) for x in (left, left + 1)]
    return sum(sides) / node["cover"]


def shapley_values(trees, row):
    def worth(known):
        return sum(expected_given(tree.nodes, row, known) for tree in trees)

    size, values = len(row), np.zeros(len(row))
    for feature in range(size):
        others = set(range(size)) - {feature}
        for known in (set(x) for count in range(size) for x in combinations(others, count)):
            values[feature] += (
                (worth(known | {feature}) - worth(known)) / size / math.comb(size - 1, len(known))
            )
    return values


@pytest.mark.parametrize("depth", [1, 2, 3, 8])
def test_values_are_shapleys(depth):
    features, labels, weights = coarse_problem(400, "squared_error")
    settings = PLAIN | {"max_depth": depth, "n_estimators": 4}
    model = dboost.train(table_of(features, y=labels, w=weights), "y", weight="w", **settings)
    used = [model.feature_names.index(encoding.columns[0]) for encoding in model.ensemble.encodings]
    for row, values in zip(features[:8], model.contributions(features[:8]), strict=True):
        np.testing.assert_allclose(values[used], shapley_values(model.ensemble.trees, row[used]), atol=1e-10)


@pytest.mark.parametrize(
    ("keywords", "shape"),
    [
        ({"target": "flag", "categorical": ["moment", "steps"], "max_depth": None}, (7,)),
        ({"target": "grade", "valid": 0.2, "early_stopping_rounds": 1, "learning_rate": 2}, (3, 7)),
        ({"target": "amount", "quantile": [0.2, 0.8], "offset": "weight"}, (2, 7)),
        ({"target": "amount", "boosting": "forest"}, (7,)),
        ({"target": "amount", "min_split_gain": 1e12}, (7,)),
    ],
    ids=str,
)
def test_they_sum_to_the_raw_score(table, keywords, shape):
    model = dboost.train(table, features=FEATURES, **PLAIN | keywords)
    values = model.contributions(table)
    assert values.shape == (len(table), *shape)
    np.testing.assert_allclose(values.sum(axis=-1), model.predict_raw(table), atol=1e-9)
    assert model.contributions(table[:0]).shape == (0, *shape)


@pytest.mark.parametrize(("target", "last"), [("flag", "bias"), ("grade", "bias_top")])
def test_streamed_and_lazy_values_are_the_same(models, table, two_workers, tmp_path, target, last):
    model = models[target]
    expected = model.contributions(table).reshape(len(table), -1)
    dboost.predict(model, table, tmp_path / "out", contributions=True, client=two_workers)
    written = pq.read_table(tmp_path / "out").to_pandas().iloc[:, -expected.shape[1] :]
    lazy = model.contributions(dd.from_pandas(table.to_pandas(), 3)).compute(scheduler="sync")
    for frame in (written, lazy):
        np.testing.assert_array_equal(frame, expected)
        assert (frame.columns[0].endswith("_level"), frame.columns[-1]) == (True, last)


def test_a_dask_array_gets_an_axis_for_the_classes():
    features, labels, _ = coarse_problem(300, "multiclass")
    model = dboost.train(table_of(features, y=labels), "y", objective="multiclass", **PLAIN)
    lazy = model.contributions(da.from_array(features, (100, 2)))
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), model.contributions(features))


@pytest.mark.parametrize("column", ["level", "colour", "noise"])
def test_partial_dependence_is_the_mean_prediction(models, table, column):
    model = models["grade"]
    found = model.partial_dependence(table, column, points=4, rows=len(table))
    assert len(found.values) == 4
    for value, average in zip(found.values, found.averages, strict=True):
        changed = table.drop_columns(column).append_column(column, pa.repeat(value, len(table)))
        np.testing.assert_allclose(average, model.predict_proba(changed).mean(axis=0))


def test_partial_dependence_draws_the_same_rows_anywhere(models, table, two_workers):
    here, there = (models["amount"].partial_dependence(table, "gappy", client=x) for x in (None, two_workers))
    np.testing.assert_array_equal(here.averages, there.averages)
    with pytest.raises(dboost.ParameterError, match="Did you mean 'gappy'"):
        models["amount"].partial_dependence(table, "gapy")


def test_the_fingerprint_follows_the_values_and_not_the_format(table, tmp_path):
    def fingerprint(data):
        return dboost.train(data, **features_and("flag"), n_estimators=1).origin.fingerprint

    pq.write_table(table, tmp_path / "table.parquet")
    frame = table.to_pandas()
    assert fingerprint(tmp_path / "table.parquet") == fingerprint(frame)
    frame.loc[17, "noise"] += 1e-9
    assert fingerprint(tmp_path / "table.parquet") != fingerprint(frame)
