"""Buffers that one thread reuses. In a Dask worker every large new array costs a page fault for each 4 KiB."""

import math

import numpy as np
from numpy.typing import DTypeLike

from dboost.kernels.filling import Room
from dboost.kernels.jit import Array


class Scratch:
    def __init__(self, thread: int = 0) -> None:
        self.thread = thread
        """The thread's number, counted from 0."""
        self.room: Room | None = None
        """The buffers of the passes, which are kept ready because every thread needs them for every pass."""
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
        """A cache-aligned array, valid until `name` is asked for again. It holds zeros or its last contents."""
        try:
            return np.ndarray(shape, dtype, self._buffers[name])
        except (KeyError, TypeError):  # There is no such buffer, or it is too small.
            self._buffers.pop(name, None)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        memory = np.zeros(size + 64, np.uint8)
        self._buffers[name] = memory[-memory.ctypes.data % 64 :][:size]
        return np.ndarray(shape, dtype, self._buffers[name])

    def ones(self, rows: int) -> Array:
        """Return an array of ones, which the caller must not change."""
        ones = self.array("ones", (rows,))
        if ones[-1] == 0:
            ones.fill(1.0)
        return ones

    def clear(self) -> None:
        self.room = None
        self._buffers.clear()
