"""dboost with its defaults on one table."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

import dboost
from benchmarks.commands.accuracy.protocol import LEARNING_RATE, MOST_ROUNDS, PATIENCE, held_out_loss
from benchmarks.commands.accuracy.tables import Part, Parts, Table
from benchmarks.timing import timed

# Every other task has the same name as its objective.
OBJECTIVES = {"regression": "squared_error", "ranking": "lambdarank"}


@dataclass(frozen=True)
class Fit:
    loss: float
    rounds: int
    seconds: float


def measure_dboost(table: Table, parts: Parts, keywords: dict[str, object]) -> Fit:
    train, valid = frame_of(table, parts.train), frame_of(table, parts.valid)
    model, seconds = timed(partial(dboost.train, train, valid=valid, **settings_of(table) | keywords))
    predict = model.predict_proba if table.has_classes else model.predict
    return Fit(held_out_loss(table, parts.test, predict(parts.test.features)), model.best_iteration, seconds)


def settings_of(table: Table) -> dict[str, object]:
    return {
        "target": table.target,
        "weight": table.weight,
        "group": table.group,
        "categorical": table.categorical,
        "objective": OBJECTIVES.get(table.task, table.task),
        "learning_rate": LEARNING_RATE,
        "n_estimators": MOST_ROUNDS,
        "early_stopping_rounds": PATIENCE,
        "progress": False,
    }


def frame_of(table: Table, part: Part) -> pd.DataFrame:
    roles = {table.target: part.labels, table.weight: part.weights, table.group: part.queries}
    return part.features.assign(**{name: values for name, values in roles.items() if name})
