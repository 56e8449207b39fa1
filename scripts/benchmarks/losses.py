"""Held-out losses, computed without any of the libraries that are compared."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn import metrics

TWEEDIE_POWER = 1.5
NDCG_DEPTH = 10


def log_loss(labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Labels count from 0. Probabilities are of each class, or only of the second of two."""
    probabilities = np.asarray(probabilities, np.float64)
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    of_true_class = probabilities[np.arange(len(labels)), labels]
    return float(np.average(-np.log(np.maximum(of_true_class, 1e-15)), weights=weights))


def rmse(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None) -> float:
    return metrics.root_mean_squared_error(labels, predictions, sample_weight=weights)


def deviance(
    labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None, *, power: float
) -> float:
    """Poisson's deviance has power 1, and the gamma distribution's has power 2."""
    return metrics.mean_tweedie_deviance(labels, predictions, sample_weight=weights, power=power)


def ranking_loss(labels: np.ndarray, scores: np.ndarray, queries: Sequence[object]) -> float:
    """Return 1 - NDCG with exponential gains, over queries that have several rows and a relevant one."""
    rows = pd.DataFrame({"gain": 2.0**labels - 1, "score": scores, "query": queries})
    ndcgs = [
        metrics.ndcg_score([query["gain"]], [query["score"]], k=NDCG_DEPTH)
        for _, query in rows.groupby("query")
        if len(query) > 1 and query["gain"].any()
    ]
    return 1 - float(np.mean(ndcgs))
