"""Scoring a matrix or a frame of plain numbers where it lies, which is faster than opening it as a source."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dboost.api.prediction_threads import map_in_threads, threads_for_rows
from dboost.kernels.jit import Array
from dboost.model.predictor import Predictor
from dboost.storage.sources.memory.frames import PANDAS, NamedArray
from dboost.storage.sources.memory.sparse import entries_of, is_sparse
from dboost.training.protocol.partition import LEAST_PART_ROWS, cut

_FLOATS = np.float32, np.float64
_FRAME_CELLS = 2**22  # A thread copies about this many values of a frame at a time.


def score_matrix(
    predictor: Predictor, data: Any, finish: Callable[[Array], Array], threads: int | None = None
) -> Array | None:
    """Return `finish` of the rows' scores, or None if the data is of another kind."""
    if predictor.positions is None or (scorer := _scorer_of(predictor, predictor.positions, data)) is None:
        return None
    rows, score = scorer
    spans = cut(range(rows), threads_for_rows(rows, threads))
    return np.concatenate(map_in_threads(lambda span: finish(score(span)), spans)) if rows else None


_Scorer = tuple[int, Callable[[range], Array]]
"""The number of rows in some data, and a function that scores a span of them."""


def _scorer_of(predictor: Predictor, positions: Array, data: Any) -> _Scorer | None:
    if PANDAS.recognises(data):
        return _frame_scorer(predictor, positions, data)
    inputs = predictor.ensemble.inputs
    array = data.array if isinstance(data, NamedArray) and data.names == list(inputs) else data
    if not (type(array) is np.ndarray or is_sparse(array)) or array.shape[1:] != (len(inputs),):
        return None
    if is_sparse(array):
        return _sparse_scorer(predictor, positions, array)
    if array.dtype not in _FLOATS:
        return None
    return len(array), lambda rows: predictor.score_array(array[rows.start : rows.stop], positions)


def _sparse_scorer(predictor: Predictor, positions: Array, matrix: Any) -> _Scorer | None:
    if matrix.dtype.kind not in "biuf" or predictor.ensemble.takes_absent_as_missing:
        return None
    entries = entries_of(matrix).choosing(positions)
    if entries.values.dtype not in _FLOATS:  # Counts of words, for example, are integers.
        entries = entries._replace(values=entries.values.astype(np.float64))
    return matrix.shape[0], lambda rows: predictor.score_entries(entries.rows(rows))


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
