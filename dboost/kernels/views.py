"""Arrays that do not own their memory, which the caller must keep alive.

Numba counts references to an array whenever it is sliced, and threads that share the array then wait for each
other. The arrays made here are not counted.
"""

from typing import Any

from numba import carray, types
from numba.core import cgutils

from dboost.kernels.intrinsics import intrinsic
from dboost.kernels.jit import Array, inline


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """Return a view of one of the kernel's arguments."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return array(array), generate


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
