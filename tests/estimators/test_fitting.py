import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dboost
from dboost import DBoostClassifier, DBoostRanker, DBoostRegressor
from tests.conftest import cluster_client
from tests.settings import PLAIN

X = np.random.default_rng(0).normal(size=(300, 3))
VALUES = X[:, 0] + X[:, 1] ** 2
GRADES = np.digitize(VALUES, [0, 1.5]).astype(np.int8)
FRAME = pd.DataFrame(X, columns=["a", "b", "y"])


def lazy_frame(data, partitions=3):
    return dd.from_pandas(data, npartitions=partitions)


def refuse_to_compute(*_, **__):
    raise AssertionError("A collection is computed on the client.")


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"max_leaves": 99},
        {"max_leaves": 99, "max_depth": 6},
        {"max_depth": None},
        {"quantile": [0.1, 0.9]},
    ],
)
def test_keywords_mean_what_they_do_in_train(given):
    model = dboost.train(FRAME.assign(t=VALUES), "t", n_estimators=2, **given)
    fitted = clone(DBoostRegressor(n_estimators=2, **given)).fit(FRAME, VALUES)
    assert fitted.model_.parameters == model.parameters
    assert_array_equal(fitted.predict(FRAME), model.predict(FRAME))


@pytest.mark.parametrize("convert", [np.ndarray.tolist, sparse.coo_array, pd.DataFrame, "polars"])
def test_every_container_gives_one_model(convert):
    data = pytest.importorskip("polars").DataFrame(X) if convert == "polars" else convert(X)
    estimator = DBoostRegressor(**PLAIN, monotone_constraints={1: 1})
    assert_array_equal(clone(estimator).fit(data, VALUES).predict(data), estimator.fit(X, VALUES).predict(X))


def test_text_and_categories_are_kept():
    frame = FRAME.assign(a=GRADES.astype(str), b=pd.Categorical(GRADES))
    fitted = DBoostClassifier(**PLAIN).fit(frame, GRADES)
    assert fitted.score(frame, GRADES) == 1
    assert list(fitted.feature_names_in_) == ["a", "b", "y"]
    assert fitted.feature_importances_[:2].sum() == pytest.approx(1)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("dtype", ["int8", "float32", "bool", "U2", "category", "Int16", "str"])
def test_labels_keep_their_type(dtype, lazy):
    y = pd.Series(GRADES).astype(dtype) if dtype in ("category", "Int16", "str") else GRADES.astype(dtype)
    given = y if not lazy else lazy_frame(y) if isinstance(y, pd.Series) else da.from_array(y, 70)
    fitted, expected = DBoostClassifier(**PLAIN).fit(X, given), np.unique(np.asarray(y))
    assert_array_equal(fitted.classes_, expected)
    assert fitted.predict(X).dtype == fitted.classes_.dtype == expected.dtype


def test_validation():
    estimator = DBoostClassifier(**PLAIN, early_stopping_rounds=2)
    assert estimator.fit(X, GRADES, eval_set=(X, 2 - GRADES)).best_iteration_ < PLAIN["n_estimators"]
    estimator.set_params(early_stopping_rounds=None)
    estimator.fit(X, GRADES, eval_set=[(X, GRADES)] * 2, eval_sample_weight=[None, GRADES + 1])
    assert estimator.model_.history.keys() == {"train", "valid", "valid_1"}
    assert "valid" in estimator.set_params(valid=0.2).fit(X, GRADES).model_.history
    with pytest.raises(dboost.ParameterError, match="not both"):
        estimator.fit(X, GRADES, eval_set=(X, GRADES))


def test_an_objective_of_the_wrong_kind_is_refused():
    with pytest.raises(dboost.ParameterError, match="cannot use"):
        DBoostRegressor(objective="binary").fit(X, GRADES > 0)


def test_continuing():
    first = DBoostRegressor(**PLAIN, objective="huber").fit(FRAME, VALUES)
    second = DBoostRegressor(**PLAIN, init_model=first.model_).fit(X, VALUES)
    assert (second.best_iteration_, second.model_.parameters["objective"]) == (16, "huber")


def test_offsets():
    offset = 10 * X[:, 2]
    fitted = DBoostRegressor(**PLAIN).fit(X, VALUES + offset, offset=offset)
    expected, lazy = fitted.predict(X, offset=offset), da.from_array(X, 100)
    assert_allclose(fitted.predict(X, offset=0 * offset) + offset, expected)
    assert_array_equal(fitted.predict(lazy, offset=da.from_array(offset, 70)).compute(), expected)
    frame, series = lazy_frame(pd.DataFrame(X)), lazy_frame(pd.Series(offset), 2)
    assert_array_equal(fitted.predict(frame, offset=series).compute(), expected)
    assert fitted.score(lazy, VALUES + offset, offset=offset) == pytest.approx(
        fitted.score(X, VALUES + offset, offset=offset)
    )
    with pytest.raises(dboost.ParameterError, match="offset="):
        fitted.predict(X)


def test_ranking():
    queries = np.arange(len(X)) % 20
    fitted = DBoostRanker(**PLAIN).fit(X, GRADES, qid=queries, eval_set=[(X, GRADES)], eval_group=[queries])
    assert fitted.score(X, GRADES, group=queries) > 0.95
    with pytest.raises(dboost.ParameterError, match="query id"):
        fitted.fit(X, GRADES)


@pytest.mark.parametrize("frames", [False, True])
def test_collections_stay_on_the_cluster(one_worker, frames):
    lazy = lazy_frame(FRAME) if frames else da.from_array(X, (100, 2))
    y = lazy_frame(pd.Series(GRADES), 2) if frames else da.from_array(GRADES, 70)
    with dask.config.set(scheduler=refuse_to_compute):
        fitted = DBoostClassifier(**PLAIN, client=one_worker).fit(lazy, y, eval_set=(lazy, y))
        score, stages = fitted.score(lazy, y), list(fitted.staged_predict(lazy))
        results = [
            fitted.predict(lazy),
            fitted.predict_proba(lazy),
            fitted.decision_function(lazy),
            stages[0],
        ]
    local = DBoostClassifier(**PLAIN).fit(X, GRADES)
    expected = (
        local.predict(X),
        local.predict_proba(X),
        local.decision_function(X),
        next(local.staged_predict(X)),
    )
    for result, values in zip(results, expected, strict=True):
        assert_array_equal(result.compute(), values)
    assert score == pytest.approx(local.score(X, GRADES))


def test_a_search_with_a_client_outlives_the_cluster():
    with cluster_client(workers=1, threads=1) as client:
        estimator = DBoostRegressor(**PLAIN, client=client)
        assert clone(estimator).client is client
        assert pickle.loads(pickle.dumps(estimator)).client == client.scheduler.address
        grid = {"dboostregressor__max_depth": [1, 3]}
        search = GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=2).fit(X, VALUES)
        fitted = search.best_estimator_
        saved, expected = pickle.dumps(fitted), fitted.predict(X)
    assert fitted[-1].max_depth == 3
    for survivor in (fitted, pickle.loads(saved), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(survivor.predict(X), expected)
        assert survivor[-1].score(da.from_array(X, 100), VALUES) > 0.5


def test_a_pickle_from_before_a_keyword_existed_still_works():
    estimator = DBoostRegressor(**PLAIN).fit(X, VALUES)
    del estimator.positive_class, vars(estimator.model_.ensemble)["setup"]
    loaded = pickle.loads(pickle.dumps(estimator))
    assert loaded.set_params(init_model=loaded.model_).fit(X, VALUES).best_iteration_ == 16
