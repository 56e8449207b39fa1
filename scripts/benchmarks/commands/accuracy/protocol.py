"""The settings that every library is given, and the loss that judges each task."""

from functools import partial

import numpy as np

from benchmarks import losses
from benchmarks.commands.accuracy.tables import Part, Table

LEARNING_RATE = 0.1
MOST_ROUNDS = 1000
PATIENCE = 30

ROW_LOSSES = {
    "binary": losses.log_loss,
    "multiclass": losses.log_loss,
    "regression": losses.rmse,
    "poisson": partial(losses.deviance, power=1),
    "tweedie": partial(losses.deviance, power=losses.TWEEDIE_POWER),
}


def held_out_loss(table: Table, test: Part, predictions: np.ndarray) -> float:
    if table.task == "ranking":
        return losses.ranking_loss(test.labels, predictions, test.queries)
    return ROW_LOSSES[table.task](test.labels, predictions, test.weights)
