"""Probabilities after each round."""

import dask.array as da
import numpy as np
import pytest

import dboost


@pytest.mark.parametrize("classes", [2, 3])
def test_each_stage_has_the_probabilities_of_a_shorter_fit(classes):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = np.digitize(X[:, 0], [-0.5, 0.5][: classes - 1])
    fits = [dboost.DBoostClassifier(n_estimators=n, learning_rate=0.3).fit(X, y) for n in (1, 2, 3)]
    for stages in (
        fits[-1].model_.staged_predict_proba(X),
        fits[-1].staged_predict_proba(X),
        (stage.compute() for stage in fits[-1].staged_predict_proba(da.from_array(X, (100, 3)))),
    ):
        np.testing.assert_array_equal(list(stages), [fit.predict_proba(X) for fit in fits])


def test_a_regression_has_no_probabilities(models, table):
    with pytest.raises(dboost.ModelError, match="Use staged_predict"):
        models["amount"].staged_predict_proba(table)
