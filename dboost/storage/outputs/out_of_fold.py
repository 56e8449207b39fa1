"""Each row's prediction by the model of the fold that held it out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.values import arrow_of, take
from dboost.storage.outputs.model_columns import PredictionColumns
from dboost.storage.outputs.predictions import Scored
from dboost.training.dataset.converters import LabelsAndSides, NumberedBatch
from dboost.training.protocol.holdout import Holdout
from dboost.training.protocol.page import Page

FOLD = "fold"
_SCORES_AT_ONCE = 2**18


@dataclass(frozen=True)
class _Loaded:
    """An array of a page that is never stored."""

    array: Array

    def load(self, scratch: Scratch) -> Array:
        return self.array


class OutOfFoldColumns:
    """A `Scorer` that finds each row's fold again from its number, label, group or time."""

    def __init__(self, models: Sequence[Ensemble], holdouts: Sequence[Holdout], time: str | None) -> None:
        self._predictors, self._holdouts = list(map(Predictor, models)), holdouts
        self._sides, self._predictions = LabelsAndSides(models[0].target, time), PredictionColumns(models[0])
        self.columns = [*self._sides.columns, *(name for x in self._predictors for name in x.columns)]
        self.names, self.repetitive = [FOLD, *self._predictions.names], [FOLD, *self._predictions.repetitive]

    def score(self, rows: NumberedBatch, unseen: Counter[str]) -> Scored:
        folds, outputs = self._folds_of(rows), self._predictors[0].ensemble.outputs
        step = max(1, _SCORES_AT_ONCE // outputs)
        for start in range(0, len(folds), step):
            batch, own = rows.batch.slice(start, step), folds[start : start + step]
            scores = np.zeros((outputs, len(batch)))
            for fold, predictor in enumerate(self._predictors, 1):
                held = np.flatnonzero(own == fold)
                for first, part, matrix in predictor.encode_slices(take(batch, held), unseen, outputs):
                    scores[:, held[first : first + len(part)]] = predictor.scores(matrix)
            # The earliest rows of folds by time are in no fold, and get nulls.
            positions = pa.array(np.arange(len(batch)), mask=own == 0)
            yield batch, [x.take(positions) for x in (arrow_of(own), *self._predictions.arrays(scores))]

    def _folds_of(self, rows: NumberedBatch) -> Array:
        """Return each row's fold, counted from 1, or 0 if no fold holds it out."""
        scratch, records = Scratch(), np.empty(len(rows.batch), self._sides.fields)
        self._sides.convert(rows, records, scratch)
        arrays: Any = {x: _Loaded(np.ascontiguousarray(records[x].T)) for x in records.dtype.names or ()}
        first = int(rows.numbers[0])
        page, folds = (
            Page(range(first, first + len(records)), len(records), arrays),
            np.zeros(len(records), np.int32),
        )
        for fold, holdout in enumerate(self._holdouts, 1):
            folds[holdout.masks(page, scratch)[1]] = fold
        return folds
