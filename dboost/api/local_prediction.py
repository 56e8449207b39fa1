"""Applying a model to data in this process, with the results in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from dboost.api.lazy_prediction import predict_lazily
from dboost.kernels.jit import Array
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.values import Family
from dboost.params import RuntimeParams, split_keywords
from dboost.runtime.inputs import Inputs
from dboost.storage.sources import open_source
from dboost.storage.sources.csv.options import Expected
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.storage.sources.memory.frames import NamedArray
from dboost.storage.sources.memory.sparse import entries_of, is_sparse
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.partition import LEAST_PART_ROWS, SCORED, Partition, cut
from dboost.training.protocol.source import ReadLimits, Source
from dboost.training.scoring.evaluation import log_unseen


@dataclass(frozen=True)
class RowFunction:
    """Applies a function of the encoded features, such as scores or SHAP values, to every row of some data."""

    predictor: Predictor
    compute: Callable[[Array], Array]
    """This takes what `Predictor.encode` gives, and returns an array with a row for each row of data."""
    width: int
    """Each row gets about this many numbers."""
    names: Any
    """These name the result's columns if it is a Dask DataFrame."""

    def __call__(self, data: Any, options: Mapping[str, Any]) -> Any:
        """Return a NumPy array, or a lazy collection if the data is a Dask collection."""
        ensemble = self.predictor.ensemble
        if is_collection(data):
            check = partial(open_features, ensemble, open_data=open_source)
            return predict_lazily(
                data, len(ensemble.inputs), self.names, partial(self, options={"n_threads": 1}), check
            )
        with opened(ensemble, data, options) as source:
            results = _map_in_threads(self._work, Partition(SCORED, source).split(thread_count(options)))
        log_unseen(sum((unseen for _, unseen in results), Counter()))
        parts = [part for parts, _ in results for part in parts]
        return np.concatenate(parts) if parts else self.compute(self.predictor.no_rows)

    def _work(self, partition: Partition) -> tuple[list[Array], Counter[str]]:
        predictor, unseen = self.predictor, Counter[str]()
        batches = (batch for _, batch in partition.read(predictor.columns, ReadLimits()))
        slices = (part for batch in batches for part in predictor.encode_slices(batch, unseen, self.width))
        return [self.compute(matrix) for _, _, matrix in slices], unseen


def thread_count(options: Mapping[str, Any]) -> int:
    """Return how many threads these keywords allow."""
    count = options.get("n_threads", CPU_COUNT)
    if options.keys() <= {"n_threads"} and type(count) is int and count > 0:
        return count  # Checking every parameter takes nearly as long as scoring a row.
    return int(split_keywords(options, RuntimeParams)[0].n_threads or CPU_COUNT)


def score_matrix(
    predictor: Predictor, data: Any, finish: Callable[[Array], Array], threads: int = CPU_COUNT
) -> Array | None:
    """Score a matrix of floats without opening a source, which is slow for a few rows. Other data gives None."""
    inputs = predictor.ensemble.inputs
    array = data.array if isinstance(data, NamedArray) and data.names == list(inputs) else data
    if not (type(array) is np.ndarray or is_sparse(array)) or array.dtype not in (np.float32, np.float64):
        return None
    if array.shape[1:] != (len(inputs),) or not array.shape[0] or predictor.positions is None:
        return None
    spans = cut(range(array.shape[0]), min(threads, 1 + array.shape[0] // LEAST_PART_ROWS))
    if isinstance(array, np.ndarray):
        return np.concatenate(
            _map_in_threads(lambda x: finish(predictor.score_array(array[x.start : x.stop])), spans)
        )
    entries = entries_of(array).choosing(predictor.positions)
    return np.concatenate(
        _map_in_threads(lambda rows: finish(predictor.score_entries(entries.rows(rows))), spans)
    )


def batches_of(
    ensemble: Ensemble, data: Any, columns: Sequence[str], options: Mapping[str, Any]
) -> Iterator[pa.RecordBatch]:
    with opened(ensemble, data, options) as source:
        yield from source.read(columns, ReadLimits())


@contextmanager
def opened(ensemble: Ensemble, data: Any, options: Mapping[str, Any]) -> Iterator[Source]:
    with Inputs(lambda: None, split_keywords(options, RuntimeParams)[0], expected_by(ensemble)) as inputs:
        yield open_features(ensemble, data, inputs.open)


def _map_in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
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
    schema.require_features(ensemble)
    if ensemble.target.offset is not None:
        schema.require({ensemble.target.offset: Family.NUMBER}, "offset")
    return schema.source
