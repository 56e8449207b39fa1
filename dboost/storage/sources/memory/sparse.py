"""SciPy's sparse matrices and arrays. An absent entry is 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.sparse import Entries, densify
from dboost.storage.sources.core.batches import Batches, batch_bytes, rows_within
from dboost.storage.sources.core.buffers import from_numpy
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import ObjectFormat, Part, Piece
from dboost.storage.sources.memory.frames import as_named_array, is_instance, open_numpy
from dboost.training.protocol.source import ReadLimits


@dataclass(frozen=True, eq=False)
class SparsePiece(Piece):
    matrix: Entries
    positions: Mapping[str, int]
    first_row: int = 0
    name: str = "the sparse matrix"

    def narrow(self, start: int, stop: int) -> "SparsePiece":
        rows = range(start - self.first_row, stop - self.first_row)
        starts, positions, values, chosen = self.matrix.rows(rows)
        own = slice(starts[0], starts[-1])
        matrix = Entries(starts - starts[0], positions[own], values[own], chosen)
        return SparsePiece(matrix, self.positions, start)

    def entries(self, names: Sequence[str], start: int, stop: int) -> Entries | None:
        return self._select(names, start, stop) if all(name in self.positions for name in names) else None

    def _select(self, names: Sequence[str], start: int, stop: int) -> Entries:
        return self.narrow(start, stop).matrix.choosing([self.positions[name] for name in names])

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        """Yield dense batches, making only one at a time."""
        names = list(dict.fromkeys(path[0] for path in paths))
        entries = self._select(names, start, stop)
        step = rows_within(batch_bytes(limits), len(names) * entries.values.itemsize, limits)
        for row in range(0, stop - start, step):
            rows = range(row, min(row + step, stop - start))
            densify(entries.rows(rows), columns := np.zeros((len(names), len(rows)), entries.values.dtype))
            yield pa.RecordBatch.from_arrays(list(map(from_numpy, columns)), names)


def is_sparse(data: object) -> bool:
    return any(is_instance("scipy.sparse", kind, data) for kind in ("sparray", "spmatrix"))


def entries_of(array: Any) -> Entries:
    """Return the non-zeros of all columns. The array is copied only if its entries are not in order."""
    matrix = array.tocsr()
    try:
        matrix.check_format()  # Kernels trust the positions.
    except ValueError as error:
        raise DataError(f"The sparse matrix is malformed: {error}.") from None
    if not matrix.nnz and matrix.indptr.any():  # SciPy checks no pointers of a matrix that ends empty.
        raise DataError("The sparse matrix is malformed: its index pointers must not decrease.")
    if not matrix.has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()
    values = matrix.data.astype(np.float64) if matrix.dtype.itemsize > 8 else matrix.data
    all_columns = np.arange(matrix.shape[1], dtype=np.int32)
    return Entries(matrix.indptr.astype(np.int64), matrix.indices, values, all_columns)


def _open(data: object) -> Part:
    named = as_named_array(data)
    if (array := named.array).ndim != 2:
        raise DataError(f"A sparse array must have the shape (rows, features), not {array.shape}.")
    # The columns are those of a dense array of the same width and type.
    layout = open_numpy(replace(named, array=np.empty((0, array.shape[1]), array.dtype))).layout
    positions = {name: index for index, name in enumerate(layout.leaves)}
    return Part(SparsePiece(entries_of(array), positions), layout, 0, array.shape[0])


FORMAT = ObjectFormat(lambda data: is_sparse(as_named_array(data).array), _open)
