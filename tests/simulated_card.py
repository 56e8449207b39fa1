"""A card that runs kernels in Numba's simulator, on the host's memory.

It is as unkind as a real one may be. New and freed memory holds rubbish, and a stream does nothing until it is
waited for, so a missing wait gives a wrong model. A kernel's steps run compiled, on a few threads a block.
"""

import ctypes
import struct
import sys
import threading
import weakref
from collections import Counter, deque
from typing import get_type_hints
from unittest.mock import patch

import numpy as np

import dboost.cuda.compiler  # noqa: F401  # This loads numba-cuda with its workarounds.
from dboost.errors import CardFullError

_SIMULATOR = threading.RLock()  # It runs one kernel at a time.
_THREADS = 8
_RUBBISH = 0xA5


def unpacked(kind, words):
    """Rebuild a job from the parameters that a real card would be given."""
    if kind in (int, float):
        return struct.unpack("q" if kind is int else "d", next(words))[0]
    return kind(*(unpacked(field, words) for field in get_type_hints(kind).values()))


def _shared_array(shared, length, kind):
    """This replaces the simulator's own, which may give two threads that ask at once an array each."""
    caller, dtype = sys._getframe(1), np.dtype(kind.name)
    size = length * dtype.itemsize or shared._dynshared_size
    key = caller.f_code, caller.f_lineno
    return shared._allocations.setdefault(key, np.full(size, _RUBBISH, np.uint8)).view(dtype)


class Memory:
    def __init__(self, ptr):
        self.ptr = ptr


class SimulatedCard:
    processors = 2
    overdraft = 0
    """The bytes that can be allocated beyond those that the card says are free."""

    def __init__(self, size=2**30):
        self.size, self.used, self.launches, self.downloaded = size, 0, Counter(), 0
        self._blocks = []
        self.stream = self.new_stream()

    def new_stream(self):
        return SimulatedStream(self)

    def allocate(self, size):
        if size > self.free_bytes() + self.overdraft:
            raise CardFullError("The card is full.")
        self._blocks.append(block := np.full(size + 8, _RUBBISH, np.uint8))
        self.used += size
        weakref.finalize(memory := Memory(block.ctypes.data), self._free, block, size)
        return memory

    def allocate_pinned(self, size):
        return np.full(size, _RUBBISH, np.uint8)

    def free_bytes(self):
        return max(0, self.size - self.used)

    def check_range(self, address, size):
        assert any(0 <= address - x.ctypes.data <= len(x) - 8 - size for x in self._blocks)

    def _free(self, block, size):
        """A card frees memory only after the work that it has been given."""
        assert (block[size:] == _RUBBISH).all()
        self.used -= size
        self.stream.queue.append(lambda: block.fill(_RUBBISH))


class SimulatedStream:
    def __init__(self, card):
        self._card, self.queue = card, deque()

    def upload(self, address, array):
        assert array.flags.c_contiguous
        self._card.check_range(address, array.nbytes)
        self.queue.append(lambda: ctypes.memmove(address, array.ctypes.data, array.nbytes))

    def download(self, array, address):
        assert array.flags.c_contiguous
        self._card.check_range(address, array.nbytes)
        self._card.downloaded += array.nbytes
        self.queue.append(lambda: ctypes.memmove(array.ctypes.data, address, array.nbytes))

    def zero(self, address, size):
        self._card.check_range(address, size)
        self.queue.append(lambda: ctypes.memset(address, 0, size))

    def launch(self, kernel, grid, job):
        from numba.cuda.simulator.kernel import FakeCUDAKernel

        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16
        packed, threads = kernel.pack(job), min(kernel.threads, _THREADS)
        job = unpacked(kernel.job_type, (packed[i : i + 8] for i in range(0, len(packed), 8)))
        self._card.launches[kernel.function.__name__] += 1
        simulated = FakeCUDAKernel(kernel.function, device=False)[grid, threads, 0, kernel.shared_bytes]
        self.queue.append(lambda: simulated(job))

    def wait(self):
        with _SIMULATOR:
            interval = sys.getswitchinterval()
            sys.setswitchinterval(1e-5)  # The simulator spins while its threads wait for the interpreter.
            try:
                with patch("numba.cuda.simulator.kernelapi.FakeCUDAShared.array", _shared_array):
                    while self.queue:
                        self.queue.popleft()()
            finally:
                sys.setswitchinterval(interval)
