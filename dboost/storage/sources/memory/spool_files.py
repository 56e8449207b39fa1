"""Streams of batches, kept as Arrow IPC files so that their rows get numbers and can be read again.

A file is read one *block* at a time: a record batch that is small enough for any reader's budget.
Files lie end to end in a *volume*, a temporary file. On Linux it has no name, so not even a crash leaves it behind.
"""

import os
import sys
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, chain
from queue import Queue
from typing import Protocol

import pyarrow as pa

from dboost.errors import DiskError, StorageError, storage_error
from dboost.storage.sources.core.batches import Batches, stored_bytes, used_bytes
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import Piece
from dboost.training.protocol.source import ReadLimits

_BLOCK_BYTES = 4 * 2**20
_GONE = "These rows are gone, because their job has ended or is another process's."
_REOPENS_NAMELESS_FILES = sys.platform == "linux"  # Arrow opens files only by a path.


class _Volume:
    """A temporary file that lasts while any spool file in it does. Sharing it saves file handles."""

    def __init__(self, folder: str, key: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        self.folder, self.key = folder, key
        if _REOPENS_NAMELESS_FILES:
            file = tempfile.TemporaryFile(prefix="dboost-", dir=folder, buffering=0)  # noqa: SIM115
            self.path = f"/proc/self/fd/{file.fileno()}"
            weakref.finalize(self, file.close)
        else:
            descriptor, self.path = tempfile.mkstemp(prefix="dboost-", dir=folder)
            os.close(descriptor)
            weakref.finalize(self, _remove, self.path)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _find_volume, (self.key,)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):  # The whole folder may have gone, as a worker's does when it closes.
        os.remove(path)


_VOLUMES: weakref.WeakValueDictionary[str, _Volume] = weakref.WeakValueDictionary()


def _find_volume(key: str) -> _Volume | None:
    return _VOLUMES.get(key)


@dataclass
class SpoolFile:
    volume: _Volume | None
    blocks: tuple[tuple[int, int], ...]
    """For each block, the byte at which its IPC file ends in the volume, and its position in that file."""
    offsets: tuple[int, ...]
    """These are the first row of each block, and then the number of rows."""

    @property
    def rows(self) -> int:
        return self.offsets[-1]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        """Return the rows from `start` up to `stop`, or to the end of their block if that comes first."""
        index = bisect_right(self.offsets, start) - 1
        if (volume := self.volume) is None:
            raise StorageError(_GONE)
        end, position = self.blocks[index]
        try:
            # A mapped file would count against the worker's memory.
            with pa.OSFile(volume.path) as file:
                schema = pa.ipc.open_file(file, end).schema
                wanted = [schema.get_field_index(field) for field in fields]
                options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
                batch = pa.ipc.open_file(file, end, options=options).get_batch(position)
        except (OSError, pa.ArrowInvalid) as error:
            raise DiskError(f"Cannot read a temporary file in {volume.folder}: {error}") from None
        return batch.slice(start - self.offsets[index], stop - start)

    def remove(self) -> None:
        self.volume = None


def write_spool(batches: Iterable[pa.RecordBatch], folder: str, owner: str) -> SpoolFile:
    """Write batches that have the same columns. An owner's files free their space together."""
    try:
        key = f"{owner} {threading.get_ident()} {folder}"
        volume = _VOLUMES[key] = _VOLUMES.get(key) or _Volume(folder, key)
        return _write_blocks((block for batch in batches for block in _blocks(batch)), volume)
    except OSError as error:
        raise storage_error(
            f"Cannot keep rows in {folder}: {error}. Choose another cache_dir.", error
        ) from None


def _write_blocks(blocks: Batches, volume: _Volume) -> SpoolFile:
    """An IPC file has one dictionary for each column, so a block that has another begins the next file."""
    offsets, places = [0], list[tuple[int, int]]()
    options, block = pa.ipc.IpcWriteOptions(use_threads=False), next(blocks, None)
    while block is not None:
        written = 0
        with (
            pa.OSFile(volume.path, "ab") as sink,
            pa.ipc.new_file(sink, block.schema, options=options) as writer,
        ):
            while block is not None:
                try:
                    writer.write_batch(block)
                except pa.ArrowInvalid:
                    if written:
                        break
                    raise
                written += 1
                offsets.append(offsets[-1] + block.num_rows)
                block = next(blocks, None)
        end = os.stat(volume.path).st_size
        places += [(end, position) for position in range(written)]
    return SpoolFile(volume, tuple(places), tuple(offsets))


def _blocks(batch: pa.RecordBatch) -> Batches:
    step = max(1, batch.num_rows * _BLOCK_BYTES // max(1, stored_bytes(batch)))
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


class HeldRows:
    """A stream's batches in memory. Each is one block."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = list(batches)
        self._offsets = list(accumulate(map(len, self._batches), initial=0))

    @property
    def rows(self) -> int:
        return self._offsets[-1]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        if not self._batches:
            raise StorageError(_GONE)
        index = bisect_right(self._offsets, start) - 1
        return self._batches[index].select(fields).slice(start - self._offsets[index], stop - start)

    def remove(self) -> None:
        self._batches.clear()


KeptRows = HeldRows | SpoolFile


def keep_rows(batches: Batches, most_bytes: int, folder: str, owner: str) -> KeptRows:
    """Hold a stream in memory if it fits. All of a larger one goes to disk, because its pages need the memory."""
    held = deque[pa.RecordBatch]()
    for batch in batches:
        held.append(batch)
        if (most_bytes := most_bytes - used_bytes(batch)) < 0:
            first = (held.popleft() for _ in range(len(held)))
            file = _write_behind(chain(first, batches), folder, owner)
            pa.default_memory_pool().release_unused()
            return file
    return HeldRows(held)


def _write_behind(batches: Batches, folder: str, owner: str) -> SpoolFile:
    """Write each batch on another thread while this one produces the next. A stream may be tied to its thread."""
    handed = Queue[pa.RecordBatch | None](1)

    def received() -> Batches:
        while (batch := handed.get()) is not None:
            yield batch

    def write() -> SpoolFile:
        waiting = received()
        try:
            return write_spool(waiting, folder, owner)
        finally:
            ended.set()
            deque(waiting, maxlen=0)  # After an error, the producer must not wait for room in the queue.

    ended = threading.Event()
    with ThreadPoolExecutor(1, "dboost-spool") as writer:
        written = writer.submit(write)
        try:
            for batch in batches:
                handed.put(batch)
                if ended.is_set():
                    break
        finally:
            handed.put(None)
        return written.result()


class Blocks(Protocol):
    """A spool file, in this process or on another worker."""

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch: ...


@dataclass(frozen=True, eq=False)
class SpooledPiece(Piece):
    name: str
    blocks: Blocks

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        fields = list(dict.fromkeys(path[0] for path in paths))
        while start < stop:
            block = self.blocks.block(fields, start, stop)
            for row in range(0, block.num_rows, limits.batch_rows):
                yield block.slice(row, limits.batch_rows)
            start += block.num_rows
