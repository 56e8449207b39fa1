import inspect
import subprocess
import sys

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dboost import DBoostClassifier, DBoostRanker, DBoostRegressor, ParameterError
from tests.settings import PLAIN

QUICK = PLAIN | {"n_estimators": 3, "learning_rate": 0.8, "min_child_weight": 0.1, "n_threads": 1}


class OneQueryRanker(DBoostRanker):
    """The checks pass no query ids."""

    def fit(self, X, y):
        rows = 0 if y is None else len(np.asarray(y))
        return super().fit(X, y, group=np.zeros(rows))

    def score(self, X, y):
        return super().score(X, y, group=np.zeros(len(y)))


def expected_failures(estimator):
    reason = "One irrelevant row is refused with a message about queries, not about samples."
    return {"check_fit2d_1sample": reason} if isinstance(estimator, DBoostRanker) else {}


@parametrize_with_checks(
    [DBoostRegressor(**QUICK), DBoostClassifier(**QUICK), OneQueryRanker(**QUICK)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_the_signature_shows_the_keywords():
    names = inspect.signature(DBoostRanker).parameters.keys()
    assert names == DBoostRanker().get_params().keys()
    assert {"max_depth", "max_bins", "callbacks", "memory_limit", "init_model", "client"} <= names
    assert "target" not in names


def test_a_peers_spelling_gets_our_name():
    with pytest.raises(ParameterError, match="'max_leaves'"):
        DBoostRegressor(num_leaves=3)
    with pytest.raises(ParameterError, match="'valid'"):
        DBoostRegressor().set_params(validation_fraction=0.1)


def test_without_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None; from dboost import *; import dboost;"
        "print(dir(dboost)); dboost.DBoostRanker"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "'train'" in result.stdout
    assert 'pip install ".[sklearn]"' in result.stderr.splitlines()[-1]
