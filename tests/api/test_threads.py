"""`n_threads` binds prediction and the search for splits."""

import threading

import numpy as np
import pandas as pd
import pytest

import dboost
from dboost.api import prediction_threads
from dboost.model.predictor import Predictor
from dboost.training.protocol.partition import LEAST_PART_ROWS
from dboost.training.reducer import histogram_pool


def threads_calling(owner, name, monkeypatch):
    """A set that gains each thread which calls this function."""
    seen, original = set(), getattr(owner, name)

    def noting(*arguments):
        seen.add(threading.current_thread())
        return original(*arguments)

    monkeypatch.setattr(owner, name, noting)
    return seen


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_prediction(form, monkeypatch):
    X = form(np.random.default_rng(0).normal(size=(4 * LEAST_PART_ROWS, 2)))
    fitted = dboost.DBoostClassifier(n_estimators=2, n_threads=1).fit(X[:200], np.arange(200) % 2)
    monkeypatch.setattr(prediction_threads, "core_count", lambda: 4)
    seen = threads_calling(Predictor, "scores", monkeypatch)
    for method in (fitted.predict, fitted.predict_proba, fitted.decision_function):
        method(X)
    fitted.model_.predict(np.asarray(X), n_threads=1)
    assert seen == {threading.current_thread()}
    fitted.set_params(n_threads=None).predict(X)
    assert len(seen) > 1


@pytest.mark.parametrize("threads", [1, 2])
def test_the_search_for_splits(threads, monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 200))
    seen = threads_calling(histogram_pool, "find_splits", monkeypatch)
    dboost.DBoostRegressor(n_estimators=1, n_threads=threads).fit(X, X.sum(axis=1))
    assert (len(seen) == 1) == (threads == 1)
