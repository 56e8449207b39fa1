"""SciPy's sparse matrices and arrays. An absent entry is 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dboost.errors import DataError
from dboost.kernels.jit import Array
from dboost.kernels.sparse import Entries, densify
from dboost.storage.sources.batches import Batches, batch_bytes, rows_within
from dboost.storage.sources.buffers import from_numpy
from dboost.storage.sources.in_memory import NAMED_ARRAY, NamedArray, is_instance
from dboost.storage.sources.layout import FieldPath
from dboost.storage.sources.pieces import ObjectFormat, Part
from dboost.training.source import ReadLimits


@dataclass(frozen=True, eq=False)
class SparsePiece:
    """A matrix in compressed rows."""

    starts: Array
    indices: Array
    values: Array
    positions: Mapping[str, int]
    first_row: int = 0
    name: str = "the sparse matrix"

    def narrow(self, start: int, stop: int) -> "SparsePiece":
        starts = self.starts[start - self.first_row : stop - self.first_row + 1]
        own = slice(starts[0], starts[-1])
        return SparsePiece(starts - starts[0], self.indices[own], self.values[own], self.positions, start)

    def entries(self, names: Sequence[str], start: int, stop: int) -> Entries:
        chosen = np.full(len(self.positions), -1, np.int32)
        chosen[[self.positions[name] for name in names]] = np.arange(len(names))
        own = self.narrow(start, stop)
        return Entries(own.starts, own.indices, own.values, chosen)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        """Only one batch at a time is made dense."""
        names = list(dict.fromkeys(path[0] for path in paths))
        entries = self.entries(names, start, stop)
        step = rows_within(batch_bytes(limits), len(names) * self.values.itemsize, limits)
        for row in range(0, stop - start, step):
            starts = entries.starts[row : row + step + 1]
            columns = np.zeros((len(names), len(starts) - 1), self.values.dtype)
            densify(entries._replace(starts=starts), columns)
            yield pa.RecordBatch.from_arrays(list(map(from_numpy, columns)), names)


def is_sparse(data: object) -> bool:
    return any(is_instance("scipy.sparse", kind, data) for kind in ("sparray", "spmatrix"))


def _named(data: object) -> NamedArray:
    return data if isinstance(data, NamedArray) else NamedArray(data, ())


def _open(data: object) -> Part:
    named = _named(data)
    if named.array.ndim != 2:
        raise DataError(f"A sparse array must have the shape (rows, features), not {named.array.shape}.")
    matrix = named.array.tocsr()
    # The columns are those of a dense array of the same width and type.
    layout = NAMED_ARRAY.open(replace(named, array=np.empty((0, matrix.shape[1]), matrix.dtype))).layout
    try:
        matrix.check_format()  # Kernels trust the indices.
    except ValueError as error:
        raise DataError(f"The sparse matrix is malformed: {error}.") from None
    if not matrix.has_canonical_format:
        (matrix := matrix.copy()).sum_duplicates()
    values = matrix.data.astype(np.float64) if matrix.dtype.itemsize > 8 else matrix.data
    positions = {name: index for index, name in enumerate(layout.leaves)}
    piece = SparsePiece(matrix.indptr.astype(np.int64), matrix.indices, values, positions)
    return Part(piece, layout, 0, matrix.shape[0])


FORMAT = ObjectFormat(lambda data: is_sparse(_named(data).array), _open)
