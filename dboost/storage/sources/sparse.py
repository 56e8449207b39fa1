"""SciPy's sparse matrices and arrays. An absent entry is 0, and only one batch at a time is made dense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.sources.batches import Batches, batch_bytes, rows_within
from dboost.storage.sources.buffers import from_numpy
from dboost.storage.sources.in_memory import NAMED_ARRAY, NamedArray, is_instance
from dboost.storage.sources.layout import FieldPath
from dboost.storage.sources.pieces import ObjectFormat, Part
from dboost.training.source import ReadLimits


@dataclass(frozen=True, eq=False)
class SparsePiece:
    matrix: Any
    """In compressed rows."""
    positions: Mapping[str, int]
    first_row: int = 0
    name: str = "the sparse matrix"

    def narrow(self, start: int, stop: int) -> "SparsePiece":
        return replace(self, matrix=self._rows(start, stop), first_row=start)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        names = [path[0] for path in paths]
        indices = np.array([self.positions[name] for name in names])
        step = rows_within(batch_bytes(limits), len(names) * self.matrix.dtype.itemsize, limits)
        for row in range(start, stop, step):
            dense = self._rows(row, min(row + step, stop))[:, indices].toarray(order="F")
            yield pa.RecordBatch.from_arrays([from_numpy(column) for column in dense.T], names)

    def _rows(self, start: int, stop: int) -> Any:
        if stop - start == self.matrix.shape[0]:  # SciPy copies even a slice of everything.
            return self.matrix
        return self.matrix[start - self.first_row : stop - self.first_row]


def is_sparse(data: object) -> bool:
    return any(is_instance("scipy.sparse", kind, data) for kind in ("sparray", "spmatrix"))


def _named(data: object) -> NamedArray:
    return data if isinstance(data, NamedArray) else NamedArray(data, ())


def _open(data: object) -> Part:
    named = _named(data)
    matrix = named.array
    if matrix.ndim != 2:
        raise DataError(f"A sparse array must have the shape (rows, features), not {matrix.shape}.")
    # The columns are those of a dense array of the same width and type.
    layout = NAMED_ARRAY.open(replace(named, array=np.empty((0, matrix.shape[1]), matrix.dtype))).layout
    positions = {name: index for index, name in enumerate(layout.leaves)}
    return Part(SparsePiece(matrix.tocsr(), positions), layout, 0, matrix.shape[0])


FORMAT = ObjectFormat(lambda data: is_sparse(_named(data).array), _open)
