"""For each objective: how its labels are drawn, the loss that judges it, and its peer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy.special import huber
from sklearn.metrics import mean_absolute_error, mean_pinball_loss

from benchmarks import losses
from benchmarks.commands.objectives import learners
from benchmarks.data import labels

LEVEL = 0.9
HUBER_DELTA = 1.0


@dataclass(frozen=True)
class Case:
    draw_labels: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    loss: Callable[[np.ndarray, np.ndarray], float]
    peer: learners.Learner
    keywords: dict[str, object] = field(default_factory=dict)


def _huber_loss(truth: np.ndarray, predictions: np.ndarray) -> float:
    return float(huber(HUBER_DELTA, truth - predictions).mean())


def _exponential_loss(truth: np.ndarray, probabilities: np.ndarray) -> float:
    """The score is half the log odds, so exp(-margin) is the root of the odds against the true class."""
    return float(np.sqrt(1 / probabilities[np.arange(len(truth)), truth] - 1).mean())


def _ranking_loss(truth: np.ndarray, scores: np.ndarray) -> float:
    return losses.ranking_loss(truth, scores, labels.query_ids(len(truth)))


CASES = {
    "squared_error": Case(labels.normal, losses.rmse, learners.LightGBM("regression")),
    "absolute_error": Case(labels.heavy_tailed, mean_absolute_error, learners.LightGBM("regression_l1")),
    "huber": Case(
        labels.heavy_tailed,
        _huber_loss,
        learners.LightGBM("huber", alpha=HUBER_DELTA),
        {"huber_delta": HUBER_DELTA},
    ),
    "quantile": Case(
        labels.heavy_tailed,
        partial(mean_pinball_loss, alpha=LEVEL),
        learners.LightGBM("quantile", alpha=LEVEL),
        {"quantile": LEVEL},
    ),
    "poisson": Case(labels.counts, partial(losses.deviance, power=1), learners.LightGBM("poisson")),
    "gamma": Case(labels.amounts, partial(losses.deviance, power=2), learners.LightGBM("gamma")),
    "tweedie": Case(
        labels.summed_amounts,
        partial(losses.deviance, power=losses.TWEEDIE_POWER),
        learners.LightGBM("tweedie", tweedie_variance_power=losses.TWEEDIE_POWER),
        {"tweedie_power": losses.TWEEDIE_POWER},
    ),
    "binary": Case(labels.two_classes, losses.log_loss, learners.LightGBM("binary")),
    "multiclass": Case(
        labels.grades, losses.log_loss, learners.LightGBM("multiclass", num_class=labels.GRADES)
    ),
    "exponential": Case(labels.two_classes, _exponential_loss, learners.ScikitLearn("exponential")),
    "lambdarank": Case(labels.grades, _ranking_loss, learners.LightGBM("lambdarank")),
}
