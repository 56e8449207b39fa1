"""Moving between NumPy and Arrow by their buffers, because `pa.array` and `to_numpy` import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_TILE_BYTES = 128 * 1024
_ARROW_TIME_UNITS = ("s", "ms", "us", "ns")


def arrow_type(dtype: np.dtype[Any]) -> pa.DataType | None:
    """Return the type that `from_numpy` gives, or None if there is none. Objects are taken to be text."""
    if dtype.kind in "UTO":
        return pa.string()
    if dtype.kind == "S":
        return pa.binary()
    return pa.from_numpy_dtype(_arrow_dtype(dtype)) if dtype.kind in "biufMm" else None


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Wrap a 1-D array, with no copy if it is contiguous and numeric. NaN stays NaN and NaT becomes null."""
    if values.dtype.kind == "O" or hasattr(values.dtype, "na_object"):
        return pa.array(values.tolist(), pa.string(), from_pandas=True)
    if values.dtype.kind in "UT":
        return from_texts(values.tolist())
    if values.dtype.kind == "S":
        return _from_bytes(values.tolist(), pa.binary())
    values = np.require(values, _arrow_dtype(values.dtype), ["C", "A"])
    validity = _bits(~np.isnat(values)) if values.dtype.kind in "Mm" else None
    data = _bits(values) if values.dtype.kind == "b" else pa.py_buffer(values.view(np.uint8))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_texts(texts: Sequence[str]) -> pa.Array:
    return _from_bytes([text.encode("utf-8", "replace") for text in texts], pa.string())


def matrix_columns(matrix: NDArray[Any], indices: Sequence[int]) -> list[pa.Array]:
    """Return these columns of a (rows, columns) array."""
    if matrix.strides[0] == matrix.itemsize or matrix.dtype.kind in "UTOS":
        return [from_numpy(matrix[:, index]) for index in indices]
    chosen = slice(None) if list(indices) == list(range(matrix.shape[1])) else np.asarray(indices)
    columns = np.empty((len(indices), len(matrix)), matrix.dtype)
    # A tile stays in the cache while its columns are picked out, which a whole matrix does not.
    tile_rows = max(64, _TILE_BYTES // (matrix.shape[1] * matrix.itemsize))
    for start in range(0, len(matrix), tile_rows):
        columns[:, start : start + tile_rows] = matrix[start : start + tile_rows, chosen].T
    return [from_numpy(column) for column in columns]


def _from_bytes(values: Sequence[bytes], text_type: pa.DataType) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(text_type, len(values), buffers)


def _bits(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _arrow_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind in "Mm":
        unit = np.datetime_data(dtype)[0]
        nearest = unit if unit in _ARROW_TIME_UNITS else "ns" if unit in ("ps", "fs", "as") else "s"
        return np.dtype(f"{dtype.kind}8[{nearest}]")
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")
