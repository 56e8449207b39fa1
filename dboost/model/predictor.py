"""Scoring batches of rows."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.kernels.prediction import BLOCK, add_trees, add_trees_sparse, gather_columns
from dboost.kernels.sparse import Entries
from dboost.kernels.vector_leaves import LeafVectors
from dboost.model.encodings import Numbers, split_off_numbers
from dboost.model.ensemble import Ensemble
from dboost.model.packed_trees import lay_out
from dboost.model.tree import vectors_of

_BYTES_AT_ONCE = 2**21  # A slice's encoded features and scores take about this much.
_LEAST_SLICE_ROWS = 128


def average(base_margin: Array, sums: Array, rounds: int) -> Array:
    """Return a forest's scores, given the scores before its trees and those with all of its trees added."""
    return np.asarray(base_margin + (sums - base_margin) / max(1, rounds))


class Predictor:
    """An ensemble's trees, laid out for the kernel. Threads can share one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        categorical = np.array([encoding.categorical for encoding in ensemble.encodings])
        self.used, self.packed, self._trees = lay_out(ensemble.rounds, categorical)
        self.leaves = vectors_of([tree for trees in ensemble.rounds for tree in trees])
        self._first_trees = list(accumulate(map(len, ensemble.rounds), initial=0))
        self._runs = list(self._runs_of_one_kind())
        self.encodings = [ensemble.encodings[feature] for feature in self.used]
        """The encodings that some tree splits on. `used` has their ascending positions among the ensemble's."""
        offset = ensemble.target.offset
        self.inputs = [*self.encodings, *([] if offset is None else [Numbers((offset,))])]
        """What the lines of an encoded matrix hold: the used features, and then any offset."""
        self._numbers, self._others = split_off_numbers(self.inputs)
        self._step = self._rows_at_once(ensemble.outputs)
        self.positions: Array | None = None
        """Where the features are among the model's inputs, if all of those are plain numbers."""
        plain = all(isinstance(encoding, Numbers) for encoding in self.encodings) and offset is None
        if plain and ensemble.takes_only_numbers:
            self.positions = np.array(ensemble.positions_of(x.columns[0] for x in self.encodings), int)

    @property
    def columns(self) -> list[str]:
        """The columns that scores depend on."""
        return list(dict.fromkeys(column for encoding in self.inputs for column in encoding.columns))

    def encode(self, batch: pa.RecordBatch, unseen: Counter[str]) -> Array:
        """Return the (features, rows) matrix to split on, with any offset last. `unseen` counts new categories."""
        matrix, new = np.empty((len(self.inputs), batch.num_rows)), Counter[str]()
        for features, rows, block in self._numbers.of(batch):
            matrix[features, rows] = block
        for feature, encoding in self._others.items():
            if count := encoding.encode(batch, matrix[feature]):
                new[encoding.columns[0]] = count
        unseen.update(new)
        return matrix

    @property
    def no_rows(self) -> Array:
        return np.empty((len(self.inputs), 0))

    def encode_slices(
        self, batch: pa.RecordBatch, unseen: Counter[str], width: int
    ) -> Iterator[tuple[int, pa.RecordBatch, Array]]:
        """Yield the start, rows and matrix of slices that fit the CPU's cache with `width` results a row."""
        step = self._rows_at_once(width)
        for start in range(0, batch.num_rows, step):
            yield start, (part := batch.slice(start, step)), self.encode(part, unseen)

    def _rows_at_once(self, width: int) -> int:
        least = _LEAST_SLICE_ROWS if width > _LEAST_SLICE_ROWS else BLOCK
        return max(least, _BYTES_AT_ONCE // (8 * (len(self.inputs) + width)))

    def score_array(self, array: Array, positions: Array) -> Array:
        """Score a (rows, columns) array that has the features at `positions`. They must be plain numbers."""
        scores = np.empty((self.ensemble.outputs, len(array)))
        for start in range(0, len(array), self._step):
            matrix = np.empty((len(self.encodings), min(self._step, len(array) - start)))
            gather_columns(array, start, positions, matrix)
            scores[:, start : start + self._step] = self.scores(matrix)
        return scores

    def score_entries(self, entries: Entries) -> Array:
        """Score a sparse matrix whose chosen columns are `positions`."""
        no_offsets, best = np.empty((0, len(entries.starts) - 1)), self.ensemble.best_iteration
        self._add(add_trees_sparse, entries, 0, best, sums := self.base(no_offsets))
        return self._finish(no_offsets, sums, best)

    def scores(self, matrix: Array) -> Array:
        """Return the scores at the best round, in the shape (outputs, rows)."""
        best = self.ensemble.best_iteration
        self._add(add_trees, matrix, 0, best, sums := self.base(matrix))
        return self._finish(matrix, sums, best)

    def staged_scores(self, matrix: Array) -> Iterator[Array]:
        sums = self.base(matrix)
        for done in range(len(self.ensemble.rounds)):
            self._add(add_trees, matrix, done, done + 1, sums)
            yield self._finish(matrix, sums.copy(), done + 1)

    def base(self, matrix: Array) -> Array:
        """Return the base margin, which is the base score plus any offset."""
        base = np.repeat(self.ensemble.base_score[:, None], matrix.shape[1], axis=1)
        if (offset := self.ensemble.target.offset) is None:
            return base
        if not np.isfinite(matrix[-1]).all():
            raise DataError(f"The offset {offset!r} must be a finite number in every row.")
        return np.asarray(base + matrix[-1])

    def _finish(self, matrix: Array, sums: Array, rounds: int) -> Array:
        return average(self.base(matrix), sums, rounds) if self.ensemble.averaged else sums

    def trees_of(self, first_round: int, stop_round: int) -> Array:
        return self._trees[self._first_trees[first_round] : self._first_trees[stop_round]]

    def _runs_of_one_kind(self) -> Iterator[tuple[int, int, LeafVectors | None]]:
        """Yield the bounds of each run of rounds, with their vector leaves if they have those."""
        start = 0
        for is_plain, run in groupby(trees[0].vectors is None for trees in self.ensemble.rounds):
            yield start, (start := start + len(list(run))), None if is_plain else self.leaves

    def _add(
        self, add: Callable[..., None], rows: Any, first_round: int, stop_round: int, sums: Array
    ) -> None:
        for start, stop, leaves in self._runs:
            if start < stop_round and first_round < stop:
                trees = self.trees_of(max(start, first_round), min(stop, stop_round))
                add(rows, self.packed, trees, leaves, sums)
