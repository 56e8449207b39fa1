"""Predictions as Parquet files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.values import arrow_of, take
from dboost.storage.folders import Draft, Files
from dboost.training.shard import SCORED, Batches, Shard, Share

Written = tuple[Files, Counter[str]]


def prediction_columns(ensemble: Ensemble) -> list[str]:
    classes = ensemble.target.classes
    if classes is None and ensemble.outputs > 1:
        is_quantile = ensemble.parameters.get("objective") == "quantile"
        return [
            f"prediction_{x}"
            for x in (ensemble.parameters["quantile"] if is_quantile else range(ensemble.outputs))
        ]
    return ["prediction", *(f"probability_{value}" for value in (classes and classes.values) or ())]


def _prediction_arrays(ensemble: Ensemble, scores: Array, classes: pa.Array | None) -> list[pa.Array]:
    response = ensemble.respond(scores)
    decided = [] if classes is None else [take(classes, response.argmax(axis=0))]
    return [*decided, *map(arrow_of, response)]


@dataclass(frozen=True)
class WritePredictions:
    """Replies with the files written, and the counts of unknown categories."""

    predictor: Predictor
    classes: pa.Array | None
    keep: pa.Schema
    draft: Draft

    @classmethod
    def of(cls, ensemble: Ensemble, keep: pa.Schema, draft: Draft) -> "WritePredictions":
        if clashes := set(keep.names) & set(prediction_columns(ensemble)):
            raise ParameterError(f"Cannot keep {min(clashes)!r}: the output has a column of that name.")
        classes = ensemble.classes
        return cls(Predictor(ensemble), None if classes is None else pa.array(classes), keep, draft)

    def answer(self, shard: Shard) -> Written | None:
        return shard.scan(shard.parts_of(SCORED), [*self.predictor.columns, *self.keep.names], self._write)

    def _write(self, share: Share, batches: Batches, _: Scratch) -> Written:
        unseen = Counter[str]()
        repetitive = [*self.keep.names, "prediction"] if self.classes is not None else self.keep.names
        return self.draft.write(
            share.first_row, self._outputs(batches, unseen), use_dictionary=repetitive
        ), unseen

    def _outputs(self, batches: Batches, unseen: Counter[str]) -> Iterator[pa.RecordBatch]:
        ensemble = self.predictor.ensemble
        names = [*self.keep.names, *prediction_columns(ensemble)]
        for _, batch, scores in (
            part for _, rows in batches for part in self.predictor.score_batch(rows, unseen)
        ):
            kept = [batch[field.name].cast(field.type) for field in self.keep]
            yield pa.RecordBatch.from_arrays(
                [*kept, *_prediction_arrays(ensemble, scores, self.classes)], names
            )
