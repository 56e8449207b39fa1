"""Models of XGBoost and LightGBM predict and explain as their own libraries do, or are refused by name."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xgboost

import dboost
from tests.model.test_export import assert_agrees

ROWS = 2000


def draw(seed):
    random = np.random.default_rng(seed)
    level, gappy = random.normal(size=(2, ROWS))
    colour, shop, steps = random.integers(0, [[6], [600], [9]], (3, ROWS))
    frame = pd.DataFrame(
        {
            "level": level.round(1),  # These fall on XGBoost's thresholds, which are float32.
            "gappy": np.where(gappy > 1, np.nan, gappy),
            "colour": pd.Categorical.from_codes(colour - 1, list("edcba")),
            "shop": pd.Categorical.from_codes(np.where(shop % 30, shop, -1), np.arange(600) * 7),
            "steps": steps - 3.0,
        }
    )
    return frame, level + (gappy > 0.5) + colour % 2 + 2 * np.sin(shop) + (steps == 3)


(TRAIN, SIGNAL), (TEST, _) = draw(0), draw(1)
TEST.loc[::5, "steps"] = np.nan  # Training had no missing value here.
CLASSES = np.digitize(SIGNAL, [0, 2])
LABELS = {"numbers": SIGNAL, "positive": np.exp(SIGNAL / 3), "two": SIGNAL > 1, "three": CLASSES}


def codes_of(frame):
    return frame.assign(
        **{x: frame[x].cat.codes.where(frame[x].notna()) for x in ("colour", "shop")}
    ).to_numpy(float)


def matrix(frame, labels=None):
    return xgboost.DMatrix(frame, labels, enable_categorical=True)


def with_xgboost(labels, data=None, **settings):
    return xgboost.train({"nthread": 1, "max_depth": 4} | settings, data or matrix(TRAIN, labels), 5)


def with_lightgbm(labels, data=None, **settings):
    usual = {"num_threads": 1, "verbose": -1, "num_leaves": 9, "min_data_per_group": 2, "cat_smooth": 1}
    return lightgbm.train(usual | settings, data or lightgbm.Dataset(TRAIN, labels), 5)


@pytest.fixture
def load(tmp_path):
    def load(peer, **names):
        path = tmp_path / ("model.txt" if isinstance(peer, lightgbm.Booster) else "model.json")
        peer.save_model(path)
        dboost.load(path, **names).save(tmp_path / "ours.json")
        return dboost.load(tmp_path / "ours.json")

    return load


def assert_predicts(model, data, expected):
    ours = (
        model.predict_proba(data)
        if model.ensemble.link in ("logit", "softmax", "logit_each")
        else model.predict(data)
    )
    np.testing.assert_allclose(
        ours[:, 1] if ours.ndim > expected.ndim else ours, expected, rtol=1e-5, atol=2e-6
    )


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        ("numbers", {}),
        ("numbers", {"max_cat_threshold": 500}),
        ("numbers", {"max_cat_to_onehot": 10, "num_parallel_tree": 2, "subsample": 0.5}),
        ("numbers", {"booster": "dart", "rate_drop": 0.5}),
        ("numbers", {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
        ("numbers", {"objective": "reg:pseudohubererror"}),
        ("numbers", {"gamma": 1e9}),
        ("two", {"objective": "binary:logistic"}),
        ("two", {"objective": "binary:logitraw"}),
        ("two", {"objective": "reg:logistic"}),
        ("three", {"objective": "multi:softprob", "num_class": 3, "num_parallel_tree": 2}),
        ("three", {"objective": "rank:ndcg"}),
        *(
            ("positive", {"objective": x})
            for x in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox")
        ),
    ],
)
def test_xgboost(load, labels, settings):
    peer = with_xgboost(LABELS[labels], **settings)
    assert_predicts(load(peer), TEST, peer.predict(matrix(TEST)))


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        ("numbers", {}),
        ("numbers", {"max_cat_threshold": 500}),
        ("numbers", {"use_missing": False}),
        ("numbers", {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.5}),
        ("numbers", {"boosting": "dart"}),
        ("numbers", {"min_gain_to_split": 1e9}),
        *(("numbers", {"objective": x}) for x in ("regression_l1", "huber", "quantile", "fair")),
        ("two", {"objective": "binary", "sigmoid": 2.5}),
        ("two", {"objective": "cross_entropy"}),
        ("three", {"objective": "multiclass", "num_class": 3}),
        *(("positive", {"objective": x}) for x in ("poisson", "gamma", "tweedie")),
    ],
)
def test_lightgbm(load, labels, settings):
    peer = with_lightgbm(LABELS[labels], **settings)
    assert_predicts(load(peer), TEST, peer.predict(TEST, num_threads=1))


def test_categories_as_codes_in_an_array(load):
    train, test, types = codes_of(TRAIN), codes_of(TEST), list("qqccq")
    test[::11, 2] = 9  # Training never saw this code.
    peer = with_xgboost(None, xgboost.DMatrix(train, SIGNAL, feature_types=types, enable_categorical=True))
    assert_predicts(load(peer), test, peer.inplace_predict(test))
    with pytest.raises(dboost.DataError, match="only the codes"):
        load(peer, feature_names=list(TEST)).predict(TEST.assign(colour=test[:, 2]))
    peer = with_lightgbm(None, lightgbm.Dataset(train, SIGNAL, categorical_feature=[2, 3]))
    assert_predicts(load(peer), test, peer.predict(test, num_threads=1))


def test_several_targets_and_pruned_nodes(load):
    for objective, labels in {
        "reg:squarederror": [SIGNAL, -CLASSES],
        "binary:logistic": [SIGNAL > 0, CLASSES > 1],
    }.items():
        peer = with_xgboost(np.transpose(labels), objective=objective)
        assert_predicts(load(peer), TEST, peer.predict(matrix(TEST)))
    numbers = TRAIN[["level", "gappy", "steps"]]
    peer = with_xgboost(None, matrix(numbers, SIGNAL), tree_method="exact", gamma=20)
    assert_predicts(load(peer), numbers, peer.inplace_predict(numbers))


def test_an_estimator_that_stopped_early_keeps_its_best_round(load):
    peer = xgboost.XGBRegressor(n_estimators=50, early_stopping_rounds=3, enable_categorical=True, n_jobs=1)
    peer.fit(TRAIN, SIGNAL, eval_set=[(TEST, SIGNAL)], verbose=False)
    model = load(peer)
    assert model.best_iteration < len(model.ensemble.rounds)
    assert_predicts(model, TEST, peer.predict(TEST))
    assert_predicts(load(peer.get_booster()), TEST, peer.get_booster().predict(matrix(TEST)))


def test_contributions_are_those_of_the_library(load):
    frame = TRAIN.drop(columns="shop")
    peer = with_xgboost(None, matrix(frame, SIGNAL))
    np.testing.assert_allclose(
        load(peer).contributions(frame), peer.predict(matrix(frame), pred_contribs=True), atol=1e-5
    )
    peer = with_lightgbm(None, lightgbm.Dataset(frame, SIGNAL > 1), objective="binary")
    np.testing.assert_allclose(
        load(peer).contributions(frame), peer.predict(frame, pred_contrib=True), atol=1e-9
    )


@pytest.mark.parametrize("fit", [with_xgboost, with_lightgbm])
def test_an_imported_model_does_what_ours_do(load, fit, two_workers, tmp_path):
    peer = fit(
        SIGNAL > 1, objective="binary:logistic" if fit is with_xgboost else "binary", max_cat_threshold=500
    )
    names = [f"the {name}" for name in TRAIN]
    model = load(peer, feature_names=names, target="high", classes=["no", "yes"])
    frame = TRAIN.set_axis(names, axis=1).assign(high=np.where(SIGNAL > 1, "yes", "no"))
    dboost.predict(model, frame, tmp_path / "scores", top_contributions=1, client=two_workers)
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "scores")["probability_yes"], model.predict_proba(frame)[:, 1]
    )
    np.testing.assert_array_equal(
        model.predict_raw(frame[:99].to_dict("records")), model.predict_raw(frame[:99])
    )
    longer = dboost.train(frame, init_model=model, n_estimators=5, client=two_workers)
    assert dboost.evaluate(longer, frame)["log_loss"] < dboost.evaluate(model, frame)["log_loss"]
    np.testing.assert_array_equal(list(longer.staged_predict_proba(frame))[4], model.predict_proba(frame))
    assert_agrees(longer, frame, "onnx")
    assert "the shop" in str(model.tree(0)) and "(0 rows" not in str(model.tree(0))
    assert "binary" in model._repr_html_()


def test_xgboosts_model_refuses_a_sparse_matrix(load):
    numbers = np.nan_to_num(codes_of(TRAIN))
    with pytest.raises(dboost.DataError, match="absent entries"):
        load(with_xgboost(None, matrix(numbers, SIGNAL))).predict(scipy.sparse.csr_array(numbers))


def numbers_only():
    return matrix(codes_of(TRAIN), np.column_stack([SIGNAL, SIGNAL]))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: xgboost.train({"booster": "gblinear"}, numbers_only(), 1), "gblinear"),
        (lambda: with_xgboost(None, numbers_only(), multi_strategy="multi_output_tree"), "vector leaves"),
        (lambda: with_xgboost(SIGNAL > 0, objective="binary:hinge"), "binary:hinge"),
        (lambda: with_lightgbm(SIGNAL, linear_tree=True), "linear_tree"),
        (lambda: with_lightgbm(SIGNAL, reg_sqrt=True), "reg_sqrt"),
        (lambda: with_lightgbm(TRAIN["steps"].isin([0, 4, 5]), zero_as_missing=True), "zero_as_missing"),
        (lambda: with_lightgbm(CLASSES, objective="multiclassova", num_class=3), "multiclassova"),
        (
            lambda: with_lightgbm(
                None, lightgbm.Dataset(TRAIN.assign(colour=TRAIN["colour"].cat.as_ordered()), SIGNAL)
            ),
            "ordered categories",
        ),
    ],
)
def test_what_cannot_be_held_is_named(load, make, name):
    with pytest.raises(dboost.ModelError, match=f"{name}.*cannot hold"):
        load(make())


def test_other_forms_and_damaged_files(tmp_path):
    theirs, light = with_xgboost(SIGNAL), with_lightgbm(SIGNAL)
    circle, text = json.loads(bytes(theirs.save_raw("json"))), light.model_to_string()
    circle["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 0
    for content, complaint in [
        (theirs.save_raw("ubj"), "UBJSON"),
        (pickle.dumps(theirs), "a pickle"),
        (json.dumps(light.dump_model()).encode(), "dump_model"),
        (json.dumps(circle).encode(), "circle"),
        (text[: len(text) // 3].encode(), "ends among"),
        (text.replace("split_feature=", "split_feature=9", 1).encode(), "damaged"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(dboost.ModelError, match=complaint):
            dboost.load(tmp_path / "model")
    (tmp_path / "model").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_predicts(dboost.load(tmp_path / "model"), TEST, light.predict(TEST))
    with pytest.raises(dboost.ParameterError, match="5 different names"):
        dboost.load(tmp_path / "model", feature_names=["a"])


def test_rates_stay_rates_known_categories_are_not_new_and_a_ranking_needs_queries(load):
    frame = TRAIN[["colour", "level"]]
    peer = with_lightgbm(None, lightgbm.Dataset(frame, CLASSES / 2), objective="cross_entropy")
    np.testing.assert_allclose((model := load(peer)).predict(frame), peer.predict(frame))
    assert not model.unseen_categories
    assert_agrees(model, frame, "onnx")
    assert_agrees(model, frame, "xgboost", encoded=True)
    with pytest.raises(dboost.ParameterError, match="needs group"):
        dboost.evaluate(load(with_xgboost(CLASSES, objective="rank:ndcg")), TRAIN.assign(label=CLASSES))
