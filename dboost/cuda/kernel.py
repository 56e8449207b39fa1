"""How every kernel for a card is written.

A kernel takes one *job*: a named tuple of integers, floats and other such tuples, in which arrays are addresses.
Its body only calls *steps*, with barriers between them. A step is an ordinary Numba function that names nothing of
CUDA, and works for any number of threads and blocks. So it also compiles for the CPU, where tests run it.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast, get_type_hints

import numpy as np
from numba import njit, types

from dboost.cuda import compiler
from dboost.kernels.caching import BinaryCache
from dboost.kernels.intrinsics import atomic_add
from dboost.kernels.jit import Array, Function

THREADS = 256
"""The threads of a block, unless its kernel says otherwise."""
_CUBINS = BinaryCache(__package__)
int64: Callable[[Any], int] = cast(Any, np.int64)
"""Widens an integer. Numba's `int` would leave it as narrow, or as unsigned, as it is."""


class Thread(NamedTuple):
    number: int
    block_size: int
    block: int
    blocks: int
    line: int
    """The block's position on the second axis of the grid."""


def step(function: Function) -> Function:
    return cast(Function, njit(forceinline=True, error_model="numpy", no_cfunc_wrapper=True)(function))


@step
def clear(shared: Array, size: int, thread: Thread) -> None:
    for i in range(thread.number, size, thread.block_size):
        shared[i] = 0


@step
def add_unless_zero(array: Array, index: int, value: int) -> None:
    if value:
        atomic_add(array, index, value)


def _numba_type(kind: Any) -> Any:
    if kind in (int, float):
        return types.int64 if kind is int else types.float64
    return types.BaseTuple.from_types([_numba_type(x) for x in get_type_hints(kind).values()], kind)


def _struct_codes(kind: Any) -> str:
    if kind in (int, float):
        return "q" if kind is int else "d"
    return "".join(map(_struct_codes, get_type_hints(kind).values()))


def _flattened(job: Any) -> list[Any]:
    numbers = []
    for value in job:
        numbers += _flattened(value) if isinstance(value, tuple) else [value]
    return numbers


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., None]
    threads: int
    shared_bytes: int
    """The size of the block's dynamic shared memory."""

    @cached_property
    def job_type(self) -> Any:
        return get_type_hints(self.function)["job"]

    @cached_property
    def _parameters(self) -> struct.Struct:
        return struct.Struct(_struct_codes(self.job_type))

    def pack(self, job: Any) -> bytes:
        """Return the compiled kernel's parameters, which are the job's numbers in eight bytes each."""
        return self._parameters.pack(*_flattened(job))

    def ptx(self) -> str:
        return compiler.compile_to_ptx(self.function, _numba_type(self.job_type), self.threads)

    def cubin(self, capability: tuple[int, int]) -> bytes:
        """Return the machine code for a card, which is compiled once and then kept on disk."""
        name = f"{self.function.__module__}.{self.function.__name__}"
        variant = [capability, compiler.versions()]
        return _CUBINS.get(name, variant, lambda: compiler.link(self.ptx(), capability))


def card_kernel(threads: int = THREADS, shared_bytes: int = 0) -> Callable[[Callable[..., None]], Kernel]:
    return lambda function: Kernel(function, threads, shared_bytes)
