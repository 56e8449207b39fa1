"""Inverse links turn scores of shape (outputs, rows) into values, or probabilities of shape (classes, rows)."""

from collections.abc import Callable

import numpy as np

from dboost.kernels import losses
from dboost.kernels.elementary import exp_each
from dboost.kernels.jit import Array

MULTI_LABEL = "logit_each"
"""Under this link each output is the log odds of a label of its own, and gives the chance that it is 1."""
RATE = "logit_rate"
"""The same function gives a value, and not a class, in a regression on rates that another library has trained."""


def _softmax(scores: Array) -> Array:
    probabilities, rows = np.empty(scores.shape), scores.shape[1]
    losses.softmax(np.ascontiguousarray(scores), probabilities, np.empty(rows), np.empty(rows))
    return probabilities


def _logistic(scores: Array) -> Array:
    return _softmax(np.concatenate([np.zeros_like(scores), scores]))


def _logistic_of_each(scores: Array) -> Array:
    return np.asarray(_logistic(scores.reshape(1, -1))[1].reshape(scores.shape))


INVERSE_LINKS: dict[str, Callable[[Array], Array]] = {
    "identity": lambda scores: scores,
    "sorted": lambda scores: np.sort(scores, axis=0),  # Sorting keeps quantiles from crossing.
    "log": lambda scores: exp_each(scores.ravel()).reshape(scores.shape),
    "logit": _logistic,
    "half_logit": lambda scores: _logistic(2 * scores),
    "softmax": _softmax,
    MULTI_LABEL: _logistic_of_each,
    RATE: _logistic_of_each,
}


def class_count(link: str, outputs: int) -> int | None:
    """Return the number of classes, or None if the link gives values and not probabilities."""
    return {"logit": 2 * outputs, "half_logit": 2 * outputs, "softmax": outputs}.get(link)
