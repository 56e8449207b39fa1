"""The calls that dboost makes of CuPy and of the driver, answered by a simulated card."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

from dboost.cuda import cupy_card
from dboost.cuda.kernel import Kernel
from dboost.errors import CardFullError
from tests.cuda.compile_kernels import kernels
from tests.simulated_card import SimulatedCard, unpacked

DONE = driver.CUresult.CUDA_SUCCESS


class FakeDriver:
    def __init__(self, monkeypatch, has_card=True, capability="90", size=2**30):
        self.card, self._has_card, self._streams, self._shared_bytes = SimulatedCard(size), has_card, [], {}
        runtime = SimpleNamespace(
            free=self._start,
            memGetInfo=lambda: (self.card.free_bytes(), size),
            memcpyAsync=self._copy,
            memsetAsync=lambda address, value, size, stream: self._streams[stream].zero(address, size),
            memcpyHostToDevice=1,
            memcpyDeviceToHost=2,
        )
        device = SimpleNamespace(id=0, compute_capability=capability, attributes={"MultiProcessorCount": 2})
        cuda = SimpleNamespace(
            runtime=runtime,
            Device=lambda: device,
            Stream=self._new_stream,
            Memory=self._allocate,
            alloc_pinned_memory=bytearray,
        )
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
        monkeypatch.setattr(cupy_card, "_FUNCTIONS", {})
        monkeypatch.setattr(Kernel, "cubin", lambda kernel, capability: kernel.function.__name__)
        for name, function in {
            "cuCtxGetCurrent": lambda: (DONE, "context"),
            "cuCtxSetCurrent": lambda context: (DONE,),
            "cuModuleLoadData": lambda cubin: (DONE, kernels()[cubin]),
            "cuModuleGetFunction": lambda module, name: (DONE, module),
            "cuFuncSetAttribute": self._allow_shared_memory,
            "cuLaunchKernel": self._launch,
        }.items():
            monkeypatch.setattr(driver, name, function)

    def _start(self, address):
        if not self._has_card:
            raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")

    def _allocate(self, size):
        try:
            return self.card.allocate(size)
        except CardFullError:
            raise RuntimeError("cudaErrorMemoryAllocation: out of memory") from None

    def _new_stream(self, non_blocking):
        self._streams.append(stream := self.card.new_stream())
        return SimpleNamespace(ptr=len(self._streams) - 1, synchronize=stream.wait)

    def _copy(self, target, source, size, direction, stream):
        host = np.frombuffer(
            (ctypes.c_uint8 * size).from_address(source if direction == 1 else target), np.uint8
        )
        if direction == 1:
            self._streams[stream].upload(target, host)
        else:
            self._streams[stream].download(host, source)

    def _allow_shared_memory(self, kernel, attribute, size):
        self._shared_bytes[kernel] = size
        return (DONE,)

    def _launch(self, kernel, x, y, z, threads, threads_y, threads_z, shared_bytes, stream, pointers, extra):
        assert (z, threads, threads_y, threads_z, extra) == (1, kernel.threads, 1, 1, 0)
        assert shared_bytes == kernel.shared_bytes <= self._shared_bytes[kernel]
        addresses = (ctypes.c_uint64.from_address(pointers + 8 * i).value for i in range(1000))
        job = unpacked(kernel.job_type, (ctypes.string_at(address, 8) for address in addresses))
        self._streams[stream].launch(kernel, (x, y), job)
        return (DONE,)
