"""Log loss, for two classes and for many."""

import copy
import math

import numpy as np

from dboost.kernels import losses
from dboost.kernels.elementary import exp_each, log_each
from dboost.kernels.jit import Array
from dboost.learning.merging import ExactSum
from dboost.learning.objectives.base import CompiledObjective, LossKernel, Objective
from dboost.learning.quantisation import MANY_ROWS
from dboost.learning.rows import Rows
from dboost.params import TreeParams

_LEAST_SHARE = 1e-3  # The least probability of a class in a forest's leaf.
_LEAST_PRIOR = 1e-12  # For a class that has no training rows.


def class_totals(rows: Rows) -> dict[int, ExactSum]:
    counts = np.bincount(rows.labels.astype(np.intp))
    present = np.flatnonzero(counts).tolist()
    if (rows.weights == 1).all():
        return dict(zip(present, map(ExactSum.of_count, counts[present].tolist()), strict=True))
    return {code: ExactSum.of(rows.labels == code, rows.weights) for code in present}


def _log_odds(shares: Array) -> Array:
    shares = np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE)
    return log_each(shares / (1 - shares))


class Classifier(CompiledObjective):
    def start_partial(self, rows: Rows) -> dict[int, ExactSum]:
        return class_totals(rows)

    @staticmethod
    def log_priors(total: dict[int, ExactSum], classes: int) -> Array:
        everything = sum(total.values(), ExactSum())
        priors = np.array([total.get(code, ExactSum()) / everything for code in range(classes)])
        return log_each(np.maximum(priors, _LEAST_PRIOR))


class Binary(Classifier):
    name = "binary"
    link = "logit"
    lowest_label, highest_label = 0.0, 1.0
    has_small_derivatives = True
    metrics = ("log_loss", "auc")

    def kernel(self) -> LossKernel:
        return losses.logistic, ()

    def start_partial(self, rows: Rows) -> dict[int, ExactSum]:
        """A soft label divides its row's weight between the two classes."""
        return {0: ExactSum.of(1 - rows.labels, rows.weights), 1: ExactSum.of(rows.labels, rows.weights)}

    def base_score(self, total: dict[int, ExactSum]) -> Array:
        return np.diff(self.log_priors(total, 2))

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        prior = 1 / (1 + exp_each(-base))
        return _log_odds(prior + steps * prior * (1 - prior)) - base


class Exponential(Classifier):
    """AdaBoost's loss, whose score is half the log odds."""

    name = "exponential"
    link = "half_logit"
    metrics = ("exponential", "auc")

    def kernel(self) -> LossKernel:
        return losses.exponential, ()

    def base_score(self, total: dict[int, ExactSum]) -> Array:
        return np.diff(self.log_priors(total, 2)) / 2

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        """Under this loss, the Newton step is the hyperbolic tangent of the best step."""
        steps = np.clip(steps, -1, 1)
        above, below = (1 + steps) * exp_each(base), (1 - steps) * exp_each(-base)
        return _log_odds(above / (above + below)) / 2 - base


class Multiclass(Classifier):
    name = "multiclass"
    link = "softmax"
    has_small_derivatives = True
    metrics = ("log_loss", "accuracy")

    def __init__(self, classes: int) -> None:
        self.outputs, self.damping = classes, 2.0  # Twice the diagonal bounds the whole hessian.

    def for_rows(self, rows: int) -> Objective:
        """Many rows make steps less noisy, so they get the damping that is exact for equally frequent classes."""
        suited = copy.copy(self)
        suited.damping = self.outputs / (self.outputs - 1) if rows >= MANY_ROWS else self.damping
        return suited

    @classmethod
    def create(cls, params: TreeParams, classes: int) -> Objective:
        return cls(classes)

    def kernel(self) -> LossKernel:
        return losses.cross_entropy, (self.damping,)

    def base_score(self, total: dict[int, ExactSum]) -> Array:
        logs = self.log_priors(total, self.outputs)
        return logs - math.fsum(logs) / self.outputs

    def full_steps(self, steps: Array, outputs: Array, base: Array) -> Array:
        prior = exp_each(base)[outputs] / math.fsum(exp_each(base))
        share = prior + steps * self.damping * prior * (1 - prior)
        return log_each(np.maximum(share / prior, _LEAST_SHARE))
