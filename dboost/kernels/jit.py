"""How every kernel is compiled.

No kernel uses `fastmath` or libm, which round differently from one CPU to the next, and none starts threads.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numpy.typing import NDArray

from dboost.kernels.caching import KernelCache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point on its first call, and keep the result on disk."""
    dispatcher = njit(**_OPTIONS)(function)
    if function.__module__.startswith(f"{__package__}."):  # The cache sees changes to this package alone.
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
