"""Arrays that do not own their memory, which the caller must keep alive.

Numba counts references to an array, with a slow atomic instruction, whenever it is sliced or
passed on. The arrays made here are not counted.
"""

from functools import reduce
from typing import Any

from numba import types
from numba.core import cgutils

from dboost.kernels.intrinsics import INT64, intrinsic
from dboost.kernels.jit import Array, inline


def _emit_borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        view = context.make_array(kind)(context, builder, value)
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()
    for index, member in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        borrowed_member = _emit_borrowed(context, builder, member, builder.extract_value(value, index))
        value = builder.insert_value(value, borrowed_member, index)
    return value


@intrinsic
def borrowed(_: Any, kind: Any) -> Any:
    """Return a view of one of the kernel's arguments, which is an array or a tuple that has some."""
    return kind(kind), lambda context, builder, _, values: _emit_borrowed(context, builder, kind, *values)


@intrinsic
def _array_at(_: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """This does the work of `numba.carray`, which cannot be compiled for a card."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        lengths = cgutils.unpack_tuple(builder, arguments[1])
        array.data = builder.inttoptr(arguments[0], array.data.type)
        strides = [INT64(context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        array.shape, array.strides = arguments[1], cgutils.pack_array(builder, strides)
        array.itemsize, array.nitems = strides[-1], reduce(builder.mul, lengths)
        return array._getvalue()

    return kind(types.int64, types.UniTuple(types.int64, len(shape)), dtype), generate


@inline
def array_at(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Return the array at an address. This lets a kernel reach arrays that are not among its arguments."""
    array: Array = _array_at(address, shape, dtype)
    return array
