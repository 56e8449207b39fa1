"""From scores of shape (outputs, rows) to values, or to probabilities of shape (classes, rows)."""

from collections.abc import Callable

import numpy as np

from dboost.kernels import losses
from dboost.kernels.jit import Array


def _softmax(scores: Array) -> Array:
    probabilities, rows = np.empty(scores.shape), scores.shape[1]
    losses.softmax(np.ascontiguousarray(scores), probabilities, np.empty(rows), np.empty(rows))
    return probabilities


def _logistic(scores: Array) -> Array:
    return _softmax(np.concatenate([np.zeros_like(scores), scores]))


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "logit": _logistic,
    "softmax": _softmax,
}
