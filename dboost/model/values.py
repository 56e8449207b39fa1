"""Arrow arrays as the two things that dboost learns from: numbers and category keys.

Buffers are viewed directly, because Arrow's own conversion to NumPy loads pandas into every worker.
"""

import math
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.kernels.arrow_arrays import fill_nulls, look_up
from dboost.kernels.hashing import (
    float_keys,
    integer_keys,
    one_float_key,
    one_integer_key,
    one_text_key,
    text_keys,
)
from dboost.kernels.jit import Array

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

Plain = float | int | bytes | None
"""One value: a number, the seconds of a date or a duration, text in UTF-8, or None if it is missing."""


class Family(StrEnum):
    """A family is a group of Arrow types whose values can be compared with each other."""

    NUMBER = "numbers"
    INSTANT = "dates"
    DURATION = "durations"
    TEXT = "text"


def family_of(arrow_type: pa.DataType) -> Family:
    if pa.types.is_dictionary(arrow_type):
        return family_of(arrow_type.value_type)
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return Family.INSTANT
    if pa.types.is_temporal(arrow_type):
        return Family.DURATION
    return Family.NUMBER if pa.types.is_primitive(arrow_type) or pa.types.is_null(arrow_type) else Family.TEXT


def _unpacked_bits(buffer: pa.Buffer, array: pa.Array) -> Array:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]


def _bytes_of(buffer: pa.Buffer | None) -> Array:
    return np.frombuffer(memoryview(buffer or b"").toreadonly(), np.uint8)


def to_numpy(array: pa.Array) -> Array:
    """View a fixed-width array, or copy one of booleans. What lies under a null is arbitrary."""
    if pa.types.is_boolean(array.type):
        return _unpacked_bits(array.buffers()[1], array).view(bool) if len(array) else np.empty(0, bool)
    kind = (
        "f" if pa.types.is_floating(array.type) else "u" if pa.types.is_unsigned_integer(array.type) else "i"
    )
    size = array.type.byte_width
    if not len(array):
        return np.empty(0, f"{kind}{size}")
    return np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), array.offset * size)


def _mark_nulls(array: pa.Array, out: Array, marker: float) -> Array:
    if array.null_count:
        fill_nulls(_bytes_of(array.buffers()[0]), array.offset, out.dtype.type(marker), out)
    return out


def has_small_dictionary(array: pa.Array) -> bool:
    """Whether it is less work to convert an array's dictionary than its rows."""
    return pa.types.is_dictionary(array.type) and 0 < len(array.dictionary) <= len(array)


def look_up_entries(by_entry: Array, array: pa.DictionaryArray, out: Array) -> Array:
    """Give each row what its entry of the dictionary has in `by_entry`, or 0 if it is null."""
    indices = to_numpy(array.indices).astype(np.int32, copy=False)
    indices.flags.writeable = False  # Numba would compile another kernel for a writable array.
    look_up(by_entry, indices, out)
    return _mark_nulls(array, out, 0)


def _seconds(array: pa.Array) -> Array:
    """Convert times to seconds. Whole seconds are converted apart, so that every unit gives the same float."""
    ticks = to_numpy(array).astype(np.int64)
    if pa.types.is_date32(array.type):
        return ticks * 86_400.0
    per_second = _TICKS_PER_SECOND[getattr(array.type, "unit", "ms")]
    seconds = ticks // per_second
    return seconds + (ticks - seconds * per_second) / per_second


def numbers_of(array: pa.Array, out: Array | None = None) -> Array:
    """Convert to float64, with NaN for missing. Times count seconds, and dates count them from 1970 in UTC."""
    out = np.empty(len(array)) if out is None else out
    if array.null_count == len(array):
        out[:] = np.nan
        return out
    if pa.types.is_dictionary(array.type):
        return numbers_of(array.dictionary_decode(), out)
    out[:] = _seconds(array) if pa.types.is_temporal(array.type) else to_numpy(array)
    return _mark_nulls(array, out, np.nan)


def keys_of(array: pa.Array, out: Array | None = None) -> Array:
    """Return the uint64 hash of each value, whatever its width or encoding, with 0 for missing."""
    out = np.empty(len(array), np.uint64) if out is None else out
    if array.null_count == len(array):
        out[:] = 0
    elif has_small_dictionary(array):
        return look_up_entries(keys_of(array.dictionary), array, out)
    elif pa.types.is_dictionary(array.type):
        return keys_of(array.dictionary_decode(), out)
    elif family_of(array.type) is Family.TEXT:
        array = array.cast(pa.large_binary())
        _, offsets, data = array.buffers()
        starts = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8).copy()
        text_keys(starts, _bytes_of(data), out)
    elif pa.types.is_integer(array.type):
        integer_keys(to_numpy(array).astype(np.int64), out)
    else:
        float_keys(numbers_of(array), out)
    return _mark_nulls(array, out, 0) if array.null_count < len(array) else out


def key_of(value: Plain) -> int:
    """Return the key that `keys_of` gives one value, as a signed integer."""
    if isinstance(value, bytes):
        key: int = one_text_key(np.frombuffer(value, np.uint8))
    elif isinstance(value, int) and -(2**63) <= value < 2**64:
        key = one_integer_key(value if value < 2**63 else value - 2**64)
    else:
        key = 0 if value is None else one_float_key(float(value))
    return key


def keys_of_plain(values: Iterable[Plain | str]) -> Array:
    """Return the uint64 keys of a model's own categories or classes."""
    keys = [key_of(value.encode() if isinstance(value, str) else value) for value in values]
    return np.array(keys, np.int64).view(np.uint64)


def arrow_of(numbers: Array) -> pa.Array:
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def take(array: pa.Array, rows: Array) -> pa.Array:
    return array.take(arrow_of(rows))


def python_values(array: pa.Array) -> list[Any]:
    """Return the values as text, booleans and numbers. Dates and durations become seconds."""
    if family_of(array.type) in (Family.INSTANT, Family.DURATION):
        return list(numbers_of(array).tolist())
    values = array.to_pylist()
    return [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in values
    ]


def json_values(values: Iterable[Any]) -> list[Any]:
    """Spell the infinities among such values as text, because JSON lacks them."""
    return [str(value) if value in (math.inf, -math.inf) else value for value in values]
