"""A real card. CuPy provides its memory and streams, and kernels are launched through the driver.

`cuda.jit` would take 50 microseconds for each launch, and refuses more than 48 KiB of shared memory.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from dboost.cuda.card import Card, Memory
from dboost.errors import CardFullError, DeviceError, import_extra
from dboost.kernels.jit import Array

_FUNCTIONS: dict[int, dict[Any, Any]] = {}  # All the jobs on one card share its loaded kernels.
_MOST_PARAMETERS = 64
_LOADING = threading.Lock()


def open_card() -> Card:
    """Open CuPy's current card, which is the first that this process can see by default, or say what is missing."""
    cupy, _ = (import_extra(name, "gpu", "device is cuda", DeviceError) for name in ("cupy", "numba_cuda"))
    try:
        cupy.cuda.runtime.free(0)  # This starts the driver, and makes the card's context current.
    except RuntimeError as error:
        raise DeviceError(f"device is cuda, but no usable NVIDIA card was found: {error}") from None
    return CupyCard(cupy)


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "cudaErrorMemoryAllocation" in str(error):
            raise CardFullError("The card has too little memory free for this job.") from None
        raise DeviceError(f"The card has failed: {error}") from None


def _checked(result: tuple[Any, ...]) -> Any:
    """The driver's functions return a status, and then their result if they have one."""
    if result[0]:
        raise DeviceError(f"The card has failed: {result[0].name}")
    return result[-1]


class CupyCard:
    def __init__(self, cupy: Any) -> None:
        from dboost.cuda.compiler import LEAST_CAPABILITY

        self.cuda, self._driver, device = cupy.cuda, import_module("cuda.bindings.driver"), cupy.cuda.Device()
        self._capability = divmod(int(device.compute_capability), 10)
        if self._capability < LEAST_CAPABILITY:
            found, least = ("{}.{}".format(*x) for x in (self._capability, LEAST_CAPABILITY))
            raise DeviceError(f"The card has compute capability {found}, and dboost needs {least} or higher.")
        self._context = _checked(self._driver.cuCtxGetCurrent())
        self._functions = _FUNCTIONS.setdefault(device.id, {})
        self.processors: int = device.attributes["MultiProcessorCount"]
        self.stream: Any = self.new_stream()

    def new_stream(self) -> "CupyStream":
        with self.in_use():
            return CupyStream(self)

    def allocate(self, size: int) -> Memory:
        with self.in_use():
            memory: Memory = self.cuda.Memory(size)
            return memory

    def allocate_pinned(self, size: int) -> Array:
        with self.in_use():
            return np.frombuffer(self.cuda.alloc_pinned_memory(size), np.uint8, size)

    def free_bytes(self) -> int:
        with self.in_use():
            return int(self.cuda.runtime.memGetInfo()[0])

    def in_use(self) -> Any:
        """Return the context manager for calls of CUDA. Any thread may make them, so each is told the card."""
        _checked(self._driver.cuCtxSetCurrent(self._context))
        return _explaining_errors()

    def launch(self, kernel: Any, grid: tuple[int, int], pointers: int, stream: int) -> None:
        """`pointers` is the address of a table that has the address of each parameter."""
        shape = *grid, 1, kernel.threads, 1, 1, kernel.shared_bytes
        _checked(self._driver.cuCtxSetCurrent(self._context))
        function = self._functions[kernel] if kernel in self._functions else self._load(kernel)
        _checked(self._driver.cuLaunchKernel(function, *shape, stream, pointers, 0))

    def _load(self, kernel: Any) -> Any:
        driver = self._driver
        with _LOADING:
            if kernel not in self._functions:
                try:
                    cubin = kernel.cubin(self._capability)
                except Exception as error:  # The compiler's errors have no common class.
                    raise DeviceError(f"A kernel cannot be compiled for the card: {error}") from error
                module = _checked(driver.cuModuleLoadData(cubin))
                function = _checked(driver.cuModuleGetFunction(module, b"entry"))
                most_shared = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                _checked(driver.cuFuncSetAttribute(function, most_shared, kernel.shared_bytes))
                self._functions[kernel] = function
        return self._functions[kernel]


class CupyStream:
    def __init__(self, card: CupyCard) -> None:
        self._card, self._runtime = card, card.cuda.runtime
        self._stream = card.cuda.Stream(non_blocking=True)
        self._in_flight: list[Array] = []  # This keeps alive the arrays that are being copied.
        self._parameters = np.zeros(8 * _MOST_PARAMETERS, np.uint8)
        self._pointers = self._parameters.ctypes.data + 8 * np.arange(_MOST_PARAMETERS)
        self._pointers_at = self._pointers.ctypes.data

    def upload(self, address: int, array: Array) -> None:
        self._copy(address, array.ctypes.data, array, self._runtime.memcpyHostToDevice)

    def download(self, array: Array, address: int) -> None:
        self._copy(array.ctypes.data, address, array, self._runtime.memcpyDeviceToHost)

    def zero(self, address: int, size: int) -> None:
        with self._card.in_use():
            self._runtime.memsetAsync(address, 0, size, self._stream.ptr)

    def launch(self, kernel: Any, grid: tuple[int, int], job: Any) -> None:
        """The driver copies the parameters before it returns. Only one thread launches on a stream."""
        parameters = kernel.pack(job)
        self._parameters.data[: len(parameters)] = parameters
        self._card.launch(kernel, grid, self._pointers_at, self._stream.ptr)

    def wait(self) -> None:
        copied, self._in_flight = self._in_flight, []
        with self._card.in_use():
            self._stream.synchronize()
        copied.clear()

    def _copy(self, target: int, source: int, array: Array, direction: int) -> None:
        assert array.flags.c_contiguous
        with self._card.in_use():
            self._runtime.memcpyAsync(target, source, array.nbytes, direction, self._stream.ptr)
        self._in_flight.append(array)
