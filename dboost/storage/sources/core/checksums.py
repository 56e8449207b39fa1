"""Digests that show whether data has changed."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator

import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.values import keys_of
from dboost.storage.sources.core import lists
from dboost.storage.sources.core.column_types import convert, flat_type, unwrap

_ROWS_AT_ONCE = 65_536


def digest(items: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()


def with_checksums(batches: Iterable[pa.RecordBatch], checksums: dict[str, int]) -> Iterator[pa.RecordBatch]:
    """Pass batches on, and add their values to each column's checksum. The bytes under nulls are arbitrary."""
    for batch in batches:
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
            arrays = batch.slice(start, _ROWS_AT_ONCE).columns
            for name, array in zip(batch.schema.names, arrays, strict=True):
                for keys in _keys(unwrap(array)):
                    checksums[name] = zlib.crc32(keys.data, checksums.get(name, 0))
        yield batch


def _keys(array: pa.Array) -> Iterator[Array]:
    if (column_type := flat_type(array.type)) is not None:
        yield keys_of(convert(array, column_type))
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _keys(unwrap(child))
    elif lists.element_type(array.type) is not None:
        yield from _keys(unwrap(array.flatten()))
