"""The types that flat columns have, and the conversion of stored values to them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dboost.storage.sources.core.buffers import from_numpy

_TEXT_TYPES = (pa.string(), pa.binary())
_TYPICAL_TEXT_BYTES = 32


def flat_type(stored: pa.DataType) -> pa.DataType | None:
    """Return the column type of a stored scalar type, or None if it has none."""
    if isinstance(stored, pa.BaseExtensionType):
        return flat_type(stored.storage_type)
    if types.is_run_end_encoded(stored):
        return flat_type(stored.value_type)
    if types.is_dictionary(stored):
        values = flat_type(stored.value_type)
        return values if values is None or types.is_null(values) else _categories_of(values)
    if stored in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    if stored in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(stored):
        return pa.binary()
    if types.is_decimal(stored):
        return pa.float64()
    if types.is_float16(stored):
        return pa.float32()
    is_plain = types.is_null(stored) or (types.is_primitive(stored) and not types.is_interval(stored))
    return stored if is_plain else None


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """Return the column type that holds the values of both, or None if they are of different kinds."""
    if types.is_dictionary(first) or types.is_dictionary(second):
        values = common_type(value_type(first), value_type(second))
        return None if values is None else _categories_of(values)
    if types.is_timestamp(first) and types.is_timestamp(second) and first.tz and second.tz:
        second = pa.timestamp(second.unit, first.tz)
    try:
        schemas = [pa.schema([("", first)]), pa.schema([("", second)])]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def value_type(column_type: pa.DataType) -> pa.DataType:
    return column_type.value_type if types.is_dictionary(column_type) else column_type


def is_text(column_type: pa.DataType) -> bool:
    return value_type(column_type) in _TEXT_TYPES


def value_bytes(column_type: pa.DataType) -> int:
    """Estimate the memory that one value takes."""
    if types.is_null(column_type):
        return 1
    return _TYPICAL_TEXT_BYTES if column_type in _TEXT_TYPES else max(1, int(column_type.bit_width) // 8)


def is_delivered_as(stored: pa.DataType, column_type: pa.DataType) -> bool:
    """Return whether an array of the stored type may be handed on as it is."""
    if stored == column_type:
        return True
    values = value_type(column_type)
    return values in _TEXT_TYPES and stored in (values, _categories_of(values))


def convert(array: pa.Array, column_type: pa.DataType) -> pa.Array:
    """Give stored scalars their column's type. Text stays dictionary-encoded or plain, as it is."""
    array = unwrap(array)
    if is_delivered_as(array.type, column_type):
        return array
    if types.is_null(array.type):
        return pa.nulls(len(array), column_type)
    keeps_codes = types.is_dictionary(column_type) or is_text(column_type)
    if types.is_dictionary(array.type):
        values = convert(array.dictionary, value_type(column_type))
        if not keeps_codes or values.null_count:
            return convert(values.take(array.indices), column_type)
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), values, safe=False)
    values = _cast(array, value_type(column_type))
    return values.dictionary_encode() if keeps_codes and not is_text(column_type) else values


def unwrap(array: pa.Array) -> pa.Array:
    """Remove an extension type or run-end encoding."""
    if isinstance(array, pa.ExtensionArray):
        return unwrap(array.storage)
    return pc.run_end_decode(array) if types.is_run_end_encoded(array.type) else array


def _categories_of(values: pa.DataType) -> pa.DataType:
    return pa.dictionary(pa.int32(), values)


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    if types.is_decimal(array.type):
        array = _decimals_as_floats(array)
    elif is_text(target) and array.offset:
        # Casting a slice of text costs as much as all the rows before it, and fails beyond 2 GB.
        array = pa.concat_arrays([array])
    # An integer may round on its way to a float. Any other loss, such as an overflow, is an error.
    return array.cast(target, safe=not types.is_floating(target))


def _decimals_as_floats(array: pa.Array) -> pa.Array:
    """Divide the digits by a power of ten. That gives the nearest float, and Arrow's cast may not."""
    decimal = getattr(pa, f"decimal{array.type.bit_width}")
    digits = array.view(decimal(array.type.precision, 0)).cast(pa.float64())
    return pc.divide(digits, from_numpy(np.array([10.0**array.type.scale]))[0])
