"""Predictions as Parquet files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble
from dboost.model.explainer import Explainer, contribution_names
from dboost.model.predictor import Predictor
from dboost.model.values import arrow_of, take
from dboost.storage.outputs.folders import Draft, Files
from dboost.training.protocol.partition import SCORED, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Shard

STEM = "predictions"  # The names of the files start with this.

Written = tuple[Files, Counter[str]]


def _prediction_columns(ensemble: Ensemble) -> list[str]:
    classes = ensemble.target.classes
    if ensemble.is_multi_label:
        return [f"{kind}_{name}" for kind in ("prediction", "probability") for name in ensemble.output_names]
    if classes is None and ensemble.outputs > 1:
        return [f"prediction_{name}" for name in ensemble.output_names]
    return ["prediction", *(f"probability_{value}" for value in (classes and classes.values) or ())]


def _prediction_arrays(ensemble: Ensemble, scores: Array, classes: pa.Array | None) -> list[pa.Array]:
    response = ensemble.respond(scores)
    if ensemble.is_multi_label:
        return list(map(arrow_of, [*np.atleast_2d(ensemble.decide(scores).T), *response]))
    decided = [] if classes is None else [take(classes, response.argmax(axis=0))]
    return [*decided, *map(arrow_of, response)]


@dataclass(frozen=True)
class WritePredictions(Request[Written], replay=not_replayed):
    """Has each shard write its predictions, and reply with its files and counts of unknown categories."""

    predictor: Predictor
    classes: pa.Array | None
    keep: pa.Schema
    draft: Draft
    explainer: Explainer | None

    @classmethod
    def of(cls, predictor: Predictor, keep: pa.Schema, draft: Draft, explained: bool) -> "WritePredictions":
        classes = None if predictor.ensemble.classes is None else pa.array(predictor.ensemble.classes)
        request = cls(predictor, classes, keep, draft, Explainer(predictor) if explained else None)
        if clashes := [name for name, uses in Counter(request.names).items() if uses > 1]:
            raise ParameterError(f"Cannot keep {min(clashes)!r}: the output has a column of that name.")
        return request

    @property
    def names(self) -> list[str]:
        ensemble = self.predictor.ensemble
        contributions = contribution_names(ensemble) if self.explainer else ()
        return [*self.keep.names, *_prediction_columns(ensemble), *contributions]

    def answer(self, shard: Shard) -> Written | None:
        return shard.scan(shard.parts_of(SCORED), [*self.predictor.columns, *self.keep.names], self._write)

    def _write(self, partition: Partition, batches: NumberedBatches, _: Scratch) -> Written:
        unseen = Counter[str]()
        repetitive = [*self.keep.names, "prediction"] if self.classes is not None else self.keep.names
        files = self.draft.write(
            partition.first_row, self._outputs(batches, unseen), use_dictionary=repetitive
        )
        return files, unseen

    def _outputs(self, batches: NumberedBatches, unseen: Counter[str]) -> Iterator[pa.RecordBatch]:
        predictor, explainer, names = self.predictor, self.explainer, self.names
        for _, rows in batches:
            for _, batch, matrix in predictor.encode_slices(rows, unseen, len(names)):
                arrays = [batch[field.name].cast(field.type) for field in self.keep]
                arrays += _prediction_arrays(predictor.ensemble, predictor.scores(matrix), self.classes)
                if explainer:
                    arrays += map(arrow_of, explainer.explain(matrix).reshape(-1, len(batch)))
                yield pa.RecordBatch.from_arrays(arrays, names)
