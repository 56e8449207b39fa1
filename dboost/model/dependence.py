"""Partial dependence: the mean prediction when one column is set to one value in all rows."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.encodings import takes_categories
from dboost.model.ensemble import by_row
from dboost.model.predictor import Predictor
from dboost.model.values import Family, keys_of, numbers_of, take


@dataclass(frozen=True, eq=False)
class Dependence:
    column: str
    categorical: bool
    values: list[Any]
    """These are the most frequent categories, or numbers and dates at even quantiles."""
    averages: Array
    """Each value has its mean prediction here, or its mean probability of each class."""


def partial_dependence(predictor: Predictor, rows: pa.RecordBatch, column: str, points: int) -> Dependence:
    categorical, cells = is_categorical(predictor, column), rows[column]
    grid = take(cells, _most_frequent(cells, points) if categorical else _at_quantiles(cells, points))
    averages, position = [], rows.schema.get_field_index(column)
    for index in range(len(grid)):
        changed = rows.set_column(position, column, take(grid, np.full(len(rows), index)))
        scores = predictor.scores(predictor.encode(changed, Counter()))
        averages.append(predictor.ensemble.respond(scores).mean(axis=1))
    return Dependence(
        column, categorical, grid.to_pylist(), by_row(np.transpose(averages)) if averages else np.empty(0)
    )


def is_categorical(predictor: Predictor, column: str) -> bool:
    made = [encoding for encoding in predictor.encodings if column in encoding.columns]
    return predictor.ensemble.inputs[column] is Family.TEXT or any(map(takes_categories, made))


def _most_frequent(cells: pa.Array, points: int) -> Array:
    keys, first, counts = np.unique(keys_of(cells), return_index=True, return_counts=True)
    return np.asarray(first[keys != 0][np.argsort(-counts[keys != 0], kind="stable")[:points]])


def _at_quantiles(cells: pa.Array, points: int) -> Array:
    finite = np.flatnonzero(np.isfinite(numbers := numbers_of(cells)))
    distinct, first = np.unique(numbers[finite], return_index=True)
    if len(distinct) > points:
        quantiles = np.quantile(numbers[finite], (np.arange(points) + 0.5) / points, method="nearest")
        first = first[np.searchsorted(distinct, np.unique(quantiles))]
    return finite[first]
