"""A fitted model, as users hold it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from dboost.api.lazy import predict_lazily
from dboost.errors import ModelError, ParameterError
from dboost.kernels.jit import Array
from dboost.model.ensemble import Ensemble, History, by_row
from dboost.model.importance import importances
from dboost.model.predictor import Predictor
from dboost.model.values import Family
from dboost.params import Running, split_keywords
from dboost.runtime.inputs import Inputs
from dboost.storage.models import load_model, save_model
from dboost.storage.outputs import output_location
from dboost.storage.sources import open_source
from dboost.storage.sources.csv_options import Expected
from dboost.storage.sources.in_memory import NamedArray
from dboost.storage.sources.lazy import is_collection
from dboost.storage.sources.sparse import entries_of, is_sparse
from dboost.training.roles import Schema
from dboost.training.scoring import log_unseen
from dboost.training.shard import LEAST_PART_ROWS, SCORED, Share, cut
from dboost.training.source import ReadLimits, Source

Path = str | os.PathLike[str]
Options = Mapping[str, Any] | None


class Model:
    """Made by `dboost.train` and `dboost.load`.

    Its methods take any data that `train` takes, match columns by name, and return NumPy arrays. The columns
    of a 2-D array are taken in the order of `feature_names`. Given a Dask DataFrame or array, `predict`,
    `predict_proba` and `predict_raw` return a lazy Dask collection. They take `storage_options` and `csv_options`
    as keywords. `storage_options` are for a URL.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble

    def __repr__(self) -> str:
        objective, features = self.parameters.get("objective"), len(self.ensemble.inputs)
        return f"<dboost.Model: {objective}, {self.best_iteration} rounds, {features} features>"

    def __reduce__(self) -> tuple[type, tuple[Ensemble]]:
        return Model, (self.ensemble,)

    @property
    def classes(self) -> Array | None:
        """The labels of a classifier, ascending. None for other models."""
        return self.ensemble.classes

    @property
    def feature_names(self) -> list[str]:
        return list(self.ensemble.inputs)

    @property
    def best_iteration(self) -> int:
        """How many rounds prediction uses: the best round, counted from 1, after early stopping, else all."""
        return self.ensemble.best_iteration

    @property
    def history(self) -> History:
        """Scores after each round, such as ``history["valid"]["auc"]``."""
        return self.ensemble.history

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.ensemble.parameters

    def predict(self, data: Any, **reading: Any) -> Array:
        """Values, or class labels as training was given them."""
        return self._predict(data, self.ensemble.decide, reading)

    def predict_proba(self, data: Any, **reading: Any) -> Array:
        """Shape (rows, classes), in the order of `classes`."""
        if self.ensemble.target.classes is None:
            raise ModelError("This model predicts values, not classes. Use predict.")
        return self._predict(data, lambda scores: by_row(self.ensemble.respond(scores)), reading)

    def predict_raw(self, data: Any, **reading: Any) -> Array:
        """Scores before the link: shape (rows,), or (rows, outputs) if there are several."""
        return self._predict(data, by_row, reading)

    def staged_predict(self, data: Any, **reading: Any) -> Iterator[Array]:
        """What `predict` would give after each round that was trained."""
        predictor, unseen = self._predictor, Counter[str]()
        matrices = [np.empty((len(predictor.encodings), 0))]
        with self._opened(data, reading) as source:
            matrices += (predictor.encode(b, unseen) for b in source.read(predictor.columns, ReadLimits()))
        log_unseen(unseen)
        return map(self.ensemble.decide, predictor.staged_scores(np.concatenate(matrices, axis=1)))

    def feature_importances(self, kind: str = "gain") -> dict[str, float]:
        """Each column's total "gain", total "cover", or "count" of splits."""
        return importances(self.ensemble, kind)

    def save(self, path: Path, storage_options: Options = None) -> None:
        """Write the model as JSON. The file appears whole or not at all."""
        save_model(self.ensemble, output_location(path, storage_options))

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.ensemble)

    @contextmanager
    def _opened(self, data: Any, reading: Mapping[str, Any]) -> Iterator[Source]:
        with Inputs(lambda: None, split_keywords(reading, Running)[0], expected_by(self.ensemble)) as inputs:
            yield open_features(self.ensemble, data, inputs.open)

    def _scorer_of(self, array: Any) -> Callable[[range], Array] | None:
        """A matrix of floats needs no source, whose opening would take longer than scoring a few rows."""
        if not (type(array) is np.ndarray or is_sparse(array)) or array.dtype not in (np.float32, np.float64):
            return None
        predictor = self._predictor
        if (
            array.shape[1:] != (len(self.ensemble.inputs),)
            or not array.shape[0]
            or predictor.positions is None
        ):
            return None
        if isinstance(array, np.ndarray):
            return lambda rows: predictor.score_array(array[rows.start : rows.stop])
        entries = entries_of(array).choosing(predictor.positions)
        return lambda rows: predictor.score_entries(entries.rows(rows))

    def _predict(
        self,
        data: Any,
        finish: Callable[[Array], Array],
        reading: Mapping[str, Any],
        cores: int = CPU_COUNT,
    ) -> Array:
        array = data.array if isinstance(data, NamedArray) and data.names == self.feature_names else data
        if score := self._scorer_of(array):
            spans = cut(range(array.shape[0]), min(cores, 1 + array.shape[0] // LEAST_PART_ROWS))
            return np.concatenate(_in_threads(lambda rows: finish(score(rows)), spans))
        if is_collection(data):
            one_partition = partial(self._predict, finish=finish, reading={}, cores=1)
            open_meta = partial(open_features, self.ensemble, open_data=open_source)
            return predict_lazily(data, self.ensemble, one_partition, open_meta)  # type: ignore[no-any-return]
        predictor = self._predictor

        def work(share: Share) -> tuple[list[Array], Counter[str]]:
            unseen, batches = Counter[str](), share.read(predictor.columns, ReadLimits())
            return [
                finish(part[2]) for _, batch in batches for part in predictor.score_batch(batch, unseen)
            ], unseen

        with self._opened(data, reading) as source:
            results = _in_threads(work, Share(SCORED, 0, source).split(cores))
        log_unseen(sum((unseen for _, unseen in results), Counter()))
        parts = [part for parts, _ in results for part in parts]
        return np.concatenate(parts) if parts else finish(np.empty((self.ensemble.outputs, 0)))


def _in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def expected_by(ensemble: Ensemble, keeps_empty_rows: bool = True) -> Expected:
    text = frozenset(name for name, family in ensemble.inputs.items() if family is Family.TEXT)
    return Expected(text, keeps_empty_rows)


def open_features(ensemble: Ensemble, data: Any, open_data: Callable[[Any], Source]) -> Source:
    """Open data that must have the model's feature columns, and its offset."""
    is_array = (
        isinstance(data, np.ndarray)
        or is_sparse(data)
        or (is_collection(data) and not hasattr(data, "columns"))
    )
    schema = Schema(open_data(NamedArray(data, list(ensemble.inputs)) if is_array else data))
    schema.require(ensemble.inputs)
    if ensemble.target.offset is not None:
        schema.require({ensemble.target.offset: Family.NUMBER}, "offset")
    return schema.source


def as_model(model: Model | Path, storage_options: Options) -> Model:
    if not isinstance(model, Model | str | os.PathLike):
        raise ParameterError(
            f"model must be a dboost.Model or the path of one, not a {type(model).__name__}."
        )
    return model if isinstance(model, Model) else load(model, storage_options)


def load(path: Path, storage_options: Options = None) -> Model:
    """Read a model that `Model.save` wrote."""
    return Model(load_model(output_location(path, storage_options)))
