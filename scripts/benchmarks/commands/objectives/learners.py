"""dboost and its peers behind one interface, with the same trees, one thread each and no sampling."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier

import dboost
from benchmarks.data import workloads
from benchmarks.data.labels import query_ids
from benchmarks.data.synthetic import QUERY, TARGET

DEPTH = 6
TREES = workloads.TREES | {"max_depth": DEPTH}
OURS = workloads.DBOOST_SETTINGS | TREES
THEIRS = TREES | workloads.PENALTIES | {"num_leaves": 2**DEPTH, "verbose": -1}

Predict = Callable[[pd.DataFrame], np.ndarray]


class Learner(Protocol):
    name: str

    def fit(self, features: pd.DataFrame, labels: np.ndarray, rounds: int) -> Predict:
        """Return a function that predicts values, or probabilities if there are classes."""


class DBoost:
    name = "dboost"

    def __init__(self, objective: str, **keywords: object) -> None:
        self._settings = OURS | {"objective": objective, "n_threads": 1} | keywords

    def fit(self, features: pd.DataFrame, labels: np.ndarray, rounds: int) -> Predict:
        frame, group = features.assign(**{TARGET: labels}), None
        if self._settings["objective"] == "lambdarank":
            frame[QUERY], group = query_ids(len(labels)), QUERY
        model = dboost.train(frame, target=TARGET, group=group, **{"n_estimators": rounds} | self._settings)
        return model.predict if model.classes is None else model.predict_proba


class LightGBM:
    name = "lightgbm"

    def __init__(self, objective: str, **keywords: object) -> None:
        self._settings = THEIRS | {"objective": objective, "num_threads": 1} | keywords

    def on_threads(self, threads: int) -> "LightGBM":
        return LightGBM(**self._settings | {"num_threads": threads})

    def fit(self, features: pd.DataFrame, labels: np.ndarray, rounds: int) -> Predict:
        import lightgbm

        sizes = np.bincount(query_ids(len(labels))) if self._settings["objective"] == "lambdarank" else None
        return lightgbm.train(self._settings, lightgbm.Dataset(features, labels, group=sizes), rounds).predict


class ScikitLearn:
    name = "scikit-learn"

    def __init__(self, loss: str) -> None:
        self._loss = loss

    def fit(self, features: pd.DataFrame, labels: np.ndarray, rounds: int) -> Predict:
        model = GradientBoostingClassifier(loss=self._loss, n_estimators=rounds, **TREES)
        return model.fit(features, labels).predict_proba
