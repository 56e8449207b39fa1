"""Arrays that do not own their memory, which the caller must keep alive.

Numba counts references to an array, with a slow atomic instruction, whenever it is sliced or
passed on. The arrays made here are not counted.
"""

from typing import Any

from numba import carray, types
from numba.core import cgutils

from dboost.kernels.intrinsics import intrinsic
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
def _as_pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


@inline
def array_at(address: int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Return the array at an address. A kernel can so reach any number of arrays."""
    array: Array = carray(_as_pointer(address), shape, dtype)
    return array
