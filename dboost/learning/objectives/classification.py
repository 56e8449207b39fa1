"""Log loss, for two classes and for many."""

import math

import numpy as np

from dboost.kernels import losses
from dboost.kernels.elementary import log_each
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import Objective
from dboost.learning.rows import Derivatives, Rows
from dboost.params import Learning

_LEAST_PRIOR = 1e-12  # For a class that has no training rows.


class Classifier(Objective):
    classifies = True

    def start_partial(self, rows: Rows) -> dict[int, ExactSum]:
        present = np.flatnonzero(np.bincount(rows.labels.astype(np.intp))).tolist()
        return {code: ExactSum.of(rows.weights[rows.labels == code]) for code in present}

    @staticmethod
    def log_priors(total: dict[int, ExactSum], classes: int) -> Array:
        everything = sum(total.values(), ExactSum())
        priors = np.array([total.get(code, ExactSum()) / everything for code in range(classes)])
        return log_each(np.maximum(priors, _LEAST_PRIOR))


class Binary(Classifier):
    name = "binary"
    link = "logit"
    metrics = ("log_loss", "auc")

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        losses.logistic(rows.labels, rows.scores, *out)

    def base_score(self, total: dict[int, ExactSum]) -> Array:
        return np.diff(self.log_priors(total, 2))


class Multiclass(Classifier):
    name = "multiclass"
    link = "softmax"
    metrics = ("log_loss", "accuracy")

    def __init__(self, classes: int) -> None:
        self.outputs = classes

    @classmethod
    def create(cls, learning: Learning, classes: int) -> Objective:
        return cls(classes)

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        losses.softmax(rows.scores, out.gradients, out.losses, out.hessians[0])
        losses.cross_entropy(rows.labels, rows.scores, *out)

    def base_score(self, total: dict[int, ExactSum]) -> Array:
        logs = self.log_priors(total, self.outputs)
        return logs - math.fsum(logs) / self.outputs
