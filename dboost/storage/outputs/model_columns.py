"""The columns that a model adds to each row: its predictions, its contributions and its reasons."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.learning.classes import labels_of
from dboost.model.ensemble import Ensemble, Target
from dboost.model.explainer import Explainer, contribution_names, output_suffixes
from dboost.model.links import MULTI_LABEL
from dboost.model.predictor import Predictor
from dboost.model.values import arrow_of, take
from dboost.storage.outputs.predictions import Scored
from dboost.training.dataset.converters import NumberedBatch


def prediction_names(target: Target, link: str, output_names: Sequence[str]) -> list[str]:
    if link == MULTI_LABEL:
        return [f"{kind}_{name}" for kind in ("prediction", "probability") for name in output_names]
    if target.classes is None and len(output_names) > 1:
        return [f"prediction_{name}" for name in output_names]
    return ["prediction", *(f"probability_{value}" for value in labels_of(target))]


class PredictionColumns:
    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble = ensemble
        self._classes = None if ensemble.classes is None else pa.array(ensemble.classes)
        self.repetitive = [] if self._classes is None else ["prediction"]
        self.names = prediction_names(ensemble.target, ensemble.link, ensemble.output_names)

    def arrays(self, scores: Array) -> list[pa.Array]:
        ensemble, response = self._ensemble, self._ensemble.respond(scores)
        if ensemble.is_multi_label:
            return list(map(arrow_of, [*np.atleast_2d(ensemble.decide(scores).T), *response]))
        decided = [] if self._classes is None else [take(self._classes, response.argmax(axis=0))]
        return [*decided, *map(arrow_of, response)]


class ReasonColumns:
    """The columns whose contributions are largest in size. Of many classes, the predicted one is explained."""

    def __init__(self, ensemble: Ensemble, count: int) -> None:
        self._count, self._by_class = min(count, len(ensemble.inputs)), ensemble.link == "softmax"
        self._inputs = pa.array(list(ensemble.inputs)) if count else None
        suffixes = [""] if self._by_class else output_suffixes(ensemble)
        self.repetitive = [f"reason{x}_{rank + 1}" for x in suffixes for rank in range(self._count)]
        self.names = [name + ending for name in self.repetitive for ending in ("", "_value")]

    def arrays(self, contributions: Array, scores: Array) -> Iterator[pa.Array]:
        """`contributions` is what `Explainer.explain` gives. Equal sizes go by the order of the columns."""
        rows, values = np.arange(scores.shape[1]), contributions[:, :-1]
        for own in [values[scores.argmax(axis=0), :, rows].T] if self._by_class else values:
            sizes = np.abs(own)
            for _ in range(self._count):
                sizes[(largest := sizes.argmax(axis=0)), rows] = -1
                yield take(self._inputs, largest)
                yield arrow_of(own[largest, rows])


class ModelColumns:
    """The `Scorer` of one model."""

    def __init__(self, predictor: Predictor, has_contributions: bool, reasons: int) -> None:
        ensemble = predictor.ensemble
        self._predictor, self.columns = predictor, predictor.columns
        self._predictions, self._reasons = PredictionColumns(ensemble), ReasonColumns(ensemble, reasons)
        self._explainer = Explainer(predictor) if has_contributions or reasons else None
        self._contributions = contribution_names(ensemble) if has_contributions else []
        self.names = [*self._predictions.names, *self._reasons.names, *self._contributions]
        self.repetitive = [*self._predictions.repetitive, *self._reasons.repetitive]

    def score(self, rows: NumberedBatch, unseen: Counter[str]) -> Scored:
        predictor, explainer = self._predictor, self._explainer
        width = max(len(self.names), explainer.width if explainer else 0)
        for _, batch, matrix in predictor.encode_slices(rows.batch, unseen, width):
            arrays = self._predictions.arrays(scores := predictor.scores(matrix))
            if explainer:
                arrays += self._reasons.arrays(values := explainer.explain(matrix), scores)
                arrays += map(arrow_of, values.reshape(-1, len(batch)) if self._contributions else ())
            yield batch, arrays
