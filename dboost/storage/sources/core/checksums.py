"""Digests that show whether data has changed."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator

import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.values import keys_of
from dboost.storage.sources.core import lists
from dboost.storage.sources.core.column_types import convert, flat_type, unwrap


def digest(items: Iterable[object]) -> str:
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()


def add_to_checksums(checksums: dict[str, int], batch: pa.RecordBatch) -> None:
    """Continue each column's checksum with these values. Bytes would not do: those of nulls are arbitrary."""
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        for keys in _keys(unwrap(array)):
            checksums[name] = zlib.crc32(keys.data, checksums.get(name, 0))


def _keys(array: pa.Array) -> Iterator[Array]:
    if (column_type := flat_type(array.type)) is not None:
        yield keys_of(convert(array, column_type))
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _keys(unwrap(child))
    elif lists.element_type(array.type) is not None:
        yield from _keys(unwrap(array.flatten()))
