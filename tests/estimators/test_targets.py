"""A `y` of several columns, or of chances, gives what `dboost.train` gives."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import dboost
from dboost import DBoostClassifier, DBoostRegressor

X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.column_stack([X[:, 0] + X[:, 1], X[:, 1] * X[:, 2]])
FORMS = [
    np.asarray,
    np.ndarray.tolist,
    pd.DataFrame,
    pl.DataFrame,
    sparse.csr_array,
    lambda y: da.from_array(y, chunks=(70, 1)),
    lambda y: dd.from_pandas(pd.DataFrame(y), 3),
]


def trained(y, **options):
    frame = pd.DataFrame(X).add_prefix("x").join(labels := pd.DataFrame(y).add_prefix("y"))
    return dboost.train(frame, list(labels), n_estimators=3, **options)


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_several_targets(form):
    regressor = DBoostRegressor(n_estimators=3).fit(X, form(Y))
    np.testing.assert_array_equal(regressor.predict(X), trained(Y).predict(X))


def test_several_labels():
    y = Y > 0
    classifier = DBoostClassifier(n_estimators=3).fit(X, y, eval_set=(X[:50], y[:50]))
    np.testing.assert_array_equal(chances := classifier.predict_proba(X), trained(y).predict_proba(X))
    np.testing.assert_array_equal(classifier.predict(X), chances > 0.5, strict=True)
    np.testing.assert_array_equal(classifier.decision_function(X) > 0, chances > 0.5)
    assert (
        classifier.score(X, da.from_array(y)) == classifier.score(X, y) < (classifier.predict(X) == y).mean()
    )
    with pytest.raises(dboost.DataError, match="from 0 to 1"):
        classifier.fit(X, 2 * y)


def test_soft_labels():
    y = 1 / (1 + np.exp(Y[:, 0]))
    classifier = DBoostClassifier(objective="binary", n_estimators=3).fit(X, y)
    np.testing.assert_array_equal(
        classifier.predict_proba(X), trained(y, objective="binary").predict_proba(X)
    )
    assert classifier.score(X, y) == pytest.approx(np.where(classifier.predict(X), y, 1 - y).mean())
