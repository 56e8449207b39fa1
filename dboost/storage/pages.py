"""Where pages are kept: in memory while the budget lasts, and then on local disk.

A round scans every page in order, which no eviction policy can help, so the first pages are pinned for good.
The others are read into reused buffers, because a mapped file would count against the worker's memory.
Their files have no name, or on Windows go when they are closed, so nothing is left after a crash.
"""

import math
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dboost.errors import storage_error
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.storage.disks import DiskClock, size_in_words
from dboost.training.protocol.resources import PageArray, PageDamagedError

_ALIGNMENT = 64
_ARENA_BYTES = 16 * 2**20  # Large enough for the system to back it with huge pages.


class PinnedBytes:
    """Counts the bytes of pages that all the jobs of one process keep in memory."""

    def __init__(self) -> None:
        self.used, self._lock = 0, threading.Lock()

    def reserve(self, size: int, limit: int) -> bool:
        with self._lock:
            fits = self.used + size <= limit
            self.used += size * fits
            return fits

    def release(self, size: int) -> None:
        with self._lock:
            self.used -= size


@dataclass(frozen=True, eq=False)
class _Pinned:
    resident: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.resident.shape

    def load(self, scratch: Scratch) -> Array:
        return self.resident

    blank = load

    def part(self, start: int, stop: int) -> Array:
        return self.resident[start:stop]

    def save(self, array: Array) -> None:
        if array is not self.resident:
            np.copyto(self.resident, array)

    def expect(self) -> None:
        pass


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _checksum(array: Array) -> int:
    """Sum the 64-bit words. That runs at the speed of memory, which a CRC does not."""
    content, whole = _bytes_of(array), array.nbytes // 8 * 8
    return int(content[:whole].view(np.uint64).sum()) + int.from_bytes(content[whole:].tobytes())


class _SpillFile:
    def __init__(self, folder: str, clock: DiskClock, needed: int = 0) -> None:
        self.folder, self.size, self._clock, self._needed = folder, 0, clock, needed
        self._seeking = threading.Lock()
        with self._explaining_errors():
            os.makedirs(folder, mode=0o700, exist_ok=True)
            self._file = tempfile.TemporaryFile(prefix="dboost-", dir=folder, buffering=0)  # noqa: SIM115

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            needed = f" They need about {size_in_words(max(self._needed, self.size))}." if self.size else ""
            raise storage_error(
                f"Cannot keep pages in {self.folder}: {error.strerror}.{needed} Choose another cache_dir.",
                error,
            ) from None

    def read(self, array: Array, offset: int, checksum: int | None) -> None:
        with suppress(OSError):
            started = time.perf_counter() - time.thread_time()
            complete = self._read_at(_bytes_of(array).data, offset) == array.nbytes
            self._clock.waited += time.perf_counter() - time.thread_time() - started
            if complete and checksum in (None, _checksum(array)):
                return
        raise PageDamagedError(f"found a damaged page in {self.folder}")

    def read_ahead(self, offset: int, size: int) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)

    def write(self, array: Array, offset: int) -> None:
        rest = _bytes_of(array).data
        with self._explaining_errors():
            while len(rest):
                written = self._write_at(rest, offset)
                rest, offset = rest[written:], offset + written

    def _read_at(self, buffer: memoryview, offset: int) -> int:
        """Where the system has no call that takes an offset, threads take turns to move the file's position."""
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(buffer)

    def _write_at(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "pwrite"):
            return os.pwrite(self._file.fileno(), buffer, offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.write(buffer)

    def close(self) -> None:
        self._file.close()


@dataclass(eq=False, slots=True)
class _Spilled:
    file: _SpillFile
    offset: int
    name: str
    shape: tuple[int, ...]
    dtype: DTypeLike
    checksum: int = 0
    resident: None = None

    def blank(self, scratch: Scratch) -> Array:
        return scratch.array(self.name, self.shape, self.dtype)

    def load(self, scratch: Scratch) -> Array:
        array = self.blank(scratch)
        self.file.read(array, self.offset, self.checksum)
        return array

    def part(self, start: int, stop: int) -> Array:
        array = np.empty((stop - start, *self.shape[1:]), self.dtype)
        self.file.read(array, self.offset + start * array.strides[0], None)
        return array

    def save(self, array: Array) -> None:
        self.checksum = _checksum(array)
        self.file.write(array, self.offset)

    def expect(self) -> None:
        self.file.read_ahead(self.offset, math.prod(self.shape) * np.dtype(self.dtype).itemsize)


class SpillingStore:
    """Keeps arrays in memory up to `limit` bytes, then in the emptiest of `folders`, so all disks are busy."""

    def __init__(
        self, folders: Sequence[str], pinned: PinnedBytes, limit: int, needed: int, clock: DiskClock
    ) -> None:
        self._clock = clock
        self._needed, self._absorbed = needed, list["SpillingStore"]()
        self._folders, self._pinned, self._limit = folders, pinned, limit
        self._reserved = 0
        self._arena = np.empty(0, np.uint8)
        self._files: list[_SpillFile] = []
        self._lock = threading.Lock()

    @staticmethod
    def check(folders: Sequence[str]) -> None:
        """Fail now if pages could not be written later."""
        for folder in folders:
            _SpillFile(folder, DiskClock()).close()

    def allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> PageArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        size += -size % _ALIGNMENT
        with self._lock:
            if size <= len(self._arena) or self._add_arena(size):
                array, self._arena = np.ndarray(shape, dtype, self._arena), self._arena[size:]
                return _Pinned(array)
            self._files = self._files or [
                _SpillFile(folder, self._clock, self._needed) for folder in self._folders
            ]
            file = min(self._files, key=lambda file: file.size)
            offset, file.size = file.size, file.size + size + -size % 4096
            return _Spilled(file, offset, name, shape, dtype)

    def _add_arena(self, needed: int) -> bool:
        """Reserve a block to cut arrays from. Blocks start small, so a small job takes little of the budget."""
        size = max(needed, min(self._reserved, _ARENA_BYTES) // needed * needed)
        if not self._pinned.reserve(size, self._limit):
            return False
        self._reserved += size
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        self._arena = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        return True

    def absorb(self, other: "SpillingStore") -> None:
        self._absorbed.append(other)

    def close(self) -> None:
        while self._absorbed:
            self._absorbed.pop().close()
        with self._lock:
            self._pinned.release(self._reserved)
            for file in self._files:
                file.close()
            self._reserved, self._arena, self._files = 0, np.empty(0, np.uint8), []
