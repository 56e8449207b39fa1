"""How every kernel is compiled.

No kernel uses `fastmath` or libm, which round differently from one CPU to the next, and none starts threads.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point on its first call, and keep the result on disk."""
    try:
        return cast(Function, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No folder is writable, as in a read-only container.
        return cast(Function, njit(**_OPTIONS)(function))


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
