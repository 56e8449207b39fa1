"""How every kernel is compiled.

No kernel uses `fastmath` or libm, which round differently from one CPU to the next, and none starts threads.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import extending, njit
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


def helper(function: Function) -> Function:
    """Compile a helper that is too large to be copied into each place that calls it."""
    return cast(Function, njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def method(stub: Function) -> Function:
    """In a kernel, a call of `stub` runs the method of that name of its first argument, which is a named tuple."""
    register = extending.overload(stub, strict=False, jit_options=_OPTIONS)
    register(lambda owner, *arguments: getattr(owner.instance_class, stub.__name__))
    return stub
