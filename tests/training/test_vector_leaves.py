import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

import dboost
from tests.disturbing import SPILLED

CLASSES, TREES = 12, 10
PLAIN = {"subsample": 1.0, "colsample_bynode": 1.0, "vector_leaves": True}


def draw(rows, classes=CLASSES, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 5))
    scores = x @ np.random.default_rng(1).normal(size=(5, classes))
    labels = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    x[random.random(rows) < 0.1, 0] = np.nan
    return pa.table({f"x{i}": x[:, i] for i in range(5)} | {"y": labels, "w": random.uniform(0.5, 2, rows)})


TABLE, TEST = draw(3000), draw(2000, seed=5)
X = np.column_stack([TABLE[f"x{i}"] for i in range(5)])


def fit(table=TABLE, **keywords):
    defaults = {"objective": "multiclass", "exclude": ["w"], "n_estimators": 6, "max_depth": 4}
    return dboost.train(table, "y", **defaults | {"vector_leaves": True} | keywords)


def saved(model, folder):
    model.save(path := folder / "model.json")
    return json.loads(path.read_text())["rounds"]


def leaves_of(tree, features):
    """Walk each row down by hand, and return the number of its leaf."""
    nodes, found = tree.nodes, []
    for row in features:
        at = 0
        while left := nodes["left"][at]:
            value = row[nodes["feature"][at]]
            at = left + int(
                nodes["goes_right"][at, 0] & 1 if np.isnan(value) else value > nodes["threshold"][at]
            )
        found.append(np.count_nonzero(nodes["left"][:at] == 0))
    return np.array(found)


def test_each_leaf_takes_its_share_of_every_class_s_newton_step():
    model = fit(**PLAIN, weight="w", n_estimators=3, reg_lambda=2.0, learning_rate=0.05)
    ensemble, weights = model.ensemble, TABLE["w"].to_numpy()[:, None]
    features = X[:, [int(encoding.columns[0][1]) for encoding in ensemble.encodings]]
    scores, truth = np.tile(ensemble.base_score, (len(X), 1)), np.eye(CLASSES)[TABLE["y"]]
    for trees in ensemble.rounds:
        chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        assert len(trees) == TREES
        for tree in trees:
            rows = np.eye(len(tree.vectors))[leaves := leaves_of(tree, features)].T
            steps = (
                rows @ (weights * (truth - chances)) / (rows @ (weights * 2 * chances * (1 - chances)) + 2)
            )
            expected = np.sign(steps) * np.log1p(0.5 * np.abs(steps)) / TREES
            np.testing.assert_allclose(tree.vectors, expected, atol=1e-6)
            scores += tree.vectors[leaves]
    np.testing.assert_allclose(model.predict_raw(TABLE), scores, atol=1e-12)
    loss = log_loss(TABLE["y"], model.predict_proba(TABLE), sample_weight=weights[:, 0])
    assert model.history["train"]["log_loss"][-1] == pytest.approx(loss)


def test_the_loss_is_as_low_as_with_a_tree_for_each_class():
    settings = {"valid": TEST, "n_estimators": 60}
    vector, plain = (fit(**settings, vector_leaves=x) for x in (True, False))
    loss = log_loss(TEST["y"], vector.predict_proba(TEST))
    assert vector.history["valid"]["log_loss"][-1] == pytest.approx(loss)
    assert loss < 1.01 * plain.history["valid"]["log_loss"][-1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"valid": 0.2, "max_leaves": 9, "max_depth": None},
        {"sampling": "gradient", "subsample": 0.5},
        {"sampling": "gradient", "subsample": 0.5, "resample_every": 2, "class_weight": "balanced"},
    ],
)
def test_one_model_on_any_runner_and_after_a_checkpoint(settings, two_workers, tmp_path):
    expected = saved(fit(**settings, n_threads=1), tmp_path)
    assert saved(fit(**settings, client=two_workers), tmp_path) == expected
    assert saved(fit(**settings, **SPILLED), tmp_path) == expected
    fit(**settings, checkpoint=tmp_path / "state", callbacks=[lambda state: state.round == 3])
    assert saved(fit(**settings, checkpoint=tmp_path / "state"), tmp_path) == expected


def test_a_sparse_matrix_gives_the_model_of_its_dense_form():
    dense = np.nan_to_num(X) * (np.abs(X) > 1.5)
    wide = np.hstack([dense, np.zeros((len(X), 60))])
    first, second = (
        dboost.DBoostClassifier(n_estimators=3, vector_leaves=True).fit(x, TABLE["y"]).predict_proba(x)
        for x in (wide, sparse.csr_matrix(wide))
    )
    np.testing.assert_array_equal(first, second)


def test_a_model_of_both_kinds_of_tree_is_saved_staged_explained_and_exported(tmp_path):
    import onnxruntime
    import xgboost

    first = fit(vector_leaves=False, n_estimators=2)
    fit(init_model=fit(init_model=first, n_estimators=2), vector_leaves=False, n_estimators=1).save(
        tmp_path / "both.json"
    )
    model = dboost.load(tmp_path / "both.json")
    assert [len(trees) for trees in model.ensemble.rounds] == [CLASSES, CLASSES, TREES, TREES, CLASSES]
    assert "all outputs" in repr(model.tree(2 * CLASSES))
    stages = list(model.staged_predict_proba(TABLE))
    np.testing.assert_array_equal(stages[1], first.predict_proba(TABLE))
    np.testing.assert_array_equal(stages[-1], model.predict_proba(TABLE))
    np.testing.assert_allclose([log_loss(TABLE["y"], x) for x in stages], model.history["train"]["log_loss"])

    model.export(tmp_path / "xgboost.json", "xgboost", encoded=True)
    model.export(tmp_path / "model.onnx", "onnx", encoded=True)
    encoded, booster = model.encode(TABLE[:100]), xgboost.Booster(model_file=tmp_path / "xgboost.json")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = session.run(["probabilities"], {session.get_inputs()[0].name: encoded})[0]
    np.testing.assert_allclose(found, stages[-1][:100], atol=1e-5)
    matrix = xgboost.DMatrix(encoded, feature_names=booster.feature_names)
    columns = [model.feature_names.index(name) for name in booster.feature_names]
    theirs, ours = booster.predict(matrix, pred_contribs=True), model.contributions(TABLE[:100])
    np.testing.assert_allclose(ours[..., [*columns, -1]], theirs, atol=1e-4)


@pytest.mark.parametrize("classes", [20, 1500])
def test_a_large_category_tells_the_class(classes):
    shops = np.random.default_rng(0).integers(0, max(300, classes), 6 * max(300, classes))
    table = pa.table({"shop": shops.astype(str), "w": shops * 0, "y": [f"c{x % classes}" for x in shops]})
    model = fit(table, n_estimators=8, learning_rate=0.5, max_depth=7, reg_lambda=0.1, vector_leaves=None)
    assert model.parameters["vector_leaves"] and list(model.classes) == sorted(set(table["y"].to_pylist()))
    assert np.mean(model.predict(table[:500]) == table["y"][:500].to_numpy()) > 0.7


def test_ten_thousand_classes_train_and_more_are_refused():
    table = pa.table({"x": np.arange(10_001.0), "w": np.zeros(10_001), "y": np.arange(10_001)})
    model = dboost.prepare(table[1:], "y", objective="multiclass")
    with model:
        assert model.rows == 10_000
    with pytest.raises(dboost.DataError, match="more than 10,000 classes"):
        fit(table)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"objective": "squared_error"}, "one output"),
        ({"objective": "quantile", "quantile": [0.1, 0.9]}, "quantiles"),
        ({"boosting": "forest"}, "forest"),
        ({"max_depth": None}, "Set max_leaves"),
    ],
)
def test_what_vector_leaves_cannot_do_is_refused_or_left_to_plain_trees(settings, reason):
    with pytest.raises(dboost.ParameterError, match=reason):
        fit(**settings)
    assert fit(**settings | {"vector_leaves": None, "n_estimators": 1}).parameters["vector_leaves"] is False


def test_very_many_classes_get_fewer_trees_and_never_one_each_by_default():
    table = pa.table({"x": np.arange(4000.0), "w": np.ones(4000), "y": np.arange(4000) // 2})
    assert len(fit(table, n_estimators=1, vector_leaves=None).ensemble.trees) == 5
    with pytest.raises(dboost.ParameterError, match="2,000 outputs need vector leaves"):
        fit(table, vector_leaves=None, boosting="forest")


def test_no_tree_of_a_softmax_splits_on_the_sum_of_all_gradients():
    assert all(tree.splits["gain"][0] > 1 for tree in fit(draw(3000, classes=3)).ensemble.trees)
