"""Applying a model to data in this process, with the results in memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.api.lazy_prediction import filter_lazily, predict_lazily
from dboost.api.selection import Selection, open_selected
from dboost.kernels.jit import Array
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.unseen import add_unseen
from dboost.model.values import Family
from dboost.params import RowParams, RuntimeParams, split_keywords
from dboost.runtime.cores import core_count
from dboost.runtime.session import LocalSession
from dboost.storage.sources import open_source
from dboost.storage.sources.csv.options import Expected
from dboost.storage.sources.memory.dask_collections import is_collection
from dboost.storage.sources.memory.frames import PANDAS, NamedArray
from dboost.storage.sources.memory.sparse import entries_of, is_sparse
from dboost.training.dataset.schema import Schema
from dboost.training.protocol.partition import LEAST_PART_ROWS, SCORED, Partition, cut
from dboost.training.protocol.source import ReadLimits, Source

_FLOATS = np.float32, np.float64
_FRAME_CELLS = 2**22  # A thread copies about this many values of a frame at a time.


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
    unseen: Counter[str]
    """The counts of new categories are added to this."""

    def __call__(self, data: Any, options: Mapping[str, Any]) -> Any:
        """Return a NumPy array, or a lazy collection if the data is a Dask collection."""
        ensemble = self.predictor.ensemble
        if is_collection(data):
            check = partial(open_features, ensemble, open_data=open_source)
            data = filter_lazily(data, list(ensemble.inputs), Selection(options))
            return predict_lazily(
                data,
                len(ensemble.inputs),
                self.names,
                partial(replace(self, unseen=Counter()), options={"n_threads": 1}),
                check,
            )
        with opened(ensemble, data, options) as source:
            threads = _threads_for(source.rows, thread_limit(options))
            results = _map_in_threads(self._work, Partition(SCORED, source).split(threads))
        add_unseen(self.unseen, sum((unseen for _, unseen in results), Counter()))
        parts = [part for parts, _ in results for part in parts]
        return np.concatenate(parts) if parts else self.compute(self.predictor.no_rows)

    def _work(self, partition: Partition) -> tuple[list[Array], Counter[str]]:
        predictor, unseen = self.predictor, Counter[str]()
        batches = (batch for _, batch in partition.read(predictor.columns, ReadLimits()))
        slices = (part for batch in batches for part in predictor.encode_slices(batch, unseen, self.width))
        return [self.compute(matrix) for _, _, matrix in slices], unseen


def thread_limit(options: Mapping[str, Any]) -> int | None:
    """Check these keywords, and return their `n_threads`."""
    count = options.get("n_threads")
    if options.keys() <= {"n_threads"} and (count is None or (type(count) is int and count > 0)):
        return count  # Checking every parameter takes nearly as long as scoring a row.
    runtime: RuntimeParams = split_keywords(options, RuntimeParams, RowParams)[0]
    return runtime.n_threads


def _threads_for(rows: int, limit: int | None) -> int:
    return 1 if rows < LEAST_PART_ROWS else min(limit or core_count(), 1 + rows // LEAST_PART_ROWS)


def score_matrix(
    predictor: Predictor, data: Any, finish: Callable[[Array], Array], threads: int | None = None
) -> Array | None:
    """Score a matrix or frame of numbers without opening a source, which is slow. Other data gives None."""
    if predictor.positions is None or (scorer := _scorer_of(predictor, predictor.positions, data)) is None:
        return None
    rows, score = scorer
    spans = cut(range(rows), _threads_for(rows, threads))
    return np.concatenate(_map_in_threads(lambda span: finish(score(span)), spans)) if rows else None


_Scorer = tuple[int, Callable[[range], Array]]
"""The number of rows in some data, and a function that scores a span of them."""


def _scorer_of(predictor: Predictor, positions: Array, data: Any) -> _Scorer | None:
    if PANDAS.recognises(data):
        return _frame_scorer(predictor, positions, data)
    inputs = predictor.ensemble.inputs
    array = data.array if isinstance(data, NamedArray) and data.names == list(inputs) else data
    if not (type(array) is np.ndarray or is_sparse(array)) or array.dtype not in _FLOATS:
        return None
    if array.shape[1:] != (len(inputs),):
        return None
    if isinstance(array, np.ndarray):
        return len(array), lambda rows: predictor.score_array(array[rows.start : rows.stop], positions)
    if predictor.ensemble.takes_absent_as_missing:
        return None
    entries = entries_of(array).choosing(positions)
    return array.shape[0], lambda rows: predictor.score_entries(entries.rows(rows))


def _frame_scorer(predictor: Predictor, positions: Array, frame: Any) -> _Scorer | None:
    """Return a scorer if the pandas frame has each of the model's inputs once, as NumPy numbers."""
    inputs, dtypes = predictor.ensemble.inputs, frame.dtypes.to_numpy()
    column_of = {str(name): column for column, name in enumerate(frame.columns.tolist())}
    if len(column_of) < len(dtypes) or not inputs.keys() <= column_of.keys():
        return None
    columns = np.array([column_of[name] for name in inputs])
    if not all(isinstance(x, np.dtype) and x.isnative and x.kind in "biuf" for x in set(dtypes[columns])):
        return None
    used, step = columns[positions], max(LEAST_PART_ROWS, _FRAME_CELLS // len(dtypes))
    is_matrix = len(set(dtypes)) == 1 and dtypes[0] in _FLOATS  # Then pandas often needs no copy.

    def score_slice(part: Any) -> Array:
        if is_matrix:
            return predictor.score_array(part.to_numpy(), used)
        return predictor.score_array(part.take(used, axis=1).to_numpy(np.float64), np.arange(len(used)))

    def score(rows: range) -> Array:
        slices = (frame.iloc[start : min(start + step, rows.stop)] for start in rows[::step])
        return np.concatenate([score_slice(part) for part in slices], axis=1)

    return len(frame), score


def batches_of(
    ensemble: Ensemble, data: Any, columns: Sequence[str], options: Mapping[str, Any]
) -> Iterator[pa.RecordBatch]:
    with opened(ensemble, data, options) as source:
        yield from source.read(columns, ReadLimits())


@contextmanager
def opened(ensemble: Ensemble, data: Any, options: Mapping[str, Any]) -> Iterator[Source]:
    runtime, _ = split_keywords(options, RuntimeParams, RowParams)
    with LocalSession(runtime, expected_by(ensemble)) as session:
        yield open_features(ensemble, data, open_selected(options, session))


def _map_in_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def expected_by(ensemble: Ensemble, keeps_empty_rows: bool = True) -> Expected:
    return Expected.of(ensemble, keeps_empty_rows)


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
