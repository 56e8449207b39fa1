"""Arrays that do not own their memory, which the caller must keep alive.

Numba counts references to an array whenever it is sliced, and threads that share the array then wait for each
other. The arrays made here are not counted.
"""

from typing import Any

from numba import types
from numba.np.arrayobj import populate_array

from dboost.kernels.intrinsics import INT64, intrinsic

_WORDS = types.Array(types.int64, 1, "C")


@intrinsic
def borrowed(_: Any, array: Any) -> Any:
    """Return a view of one of the kernel's arguments."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return array(array), generate


@intrinsic
def words_at(_: Any, address: Any, count: Any) -> Any:
    """Return the vector of `count` int64 at an address. A kernel can so read any number of arrays."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        view = context.make_array(_WORDS)(context, builder)
        data = builder.inttoptr(arguments[0], INT64.as_pointer())
        populate_array(view, data, [arguments[1]], [INT64(8)], INT64(8), meminfo=None)
        return view._getvalue()

    return _WORDS(types.int64, types.int64), generate
