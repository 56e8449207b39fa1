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
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import pyarrow as pa

from dboost.errors import StorageError
from dboost.storage.sources.core.batches import Batches, stored_bytes, used_bytes
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import Piece
from dboost.training.protocol.source import ReadLimits

_BLOCK_BYTES = 4 * 2**20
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
            raise StorageError("These rows are gone, because their job has ended or is another process's.")
        end, position = self.blocks[index]
        try:
            # A mapped file would count against the worker's memory.
            with pa.OSFile(volume.path) as file:
                schema = pa.ipc.open_file(file, end).schema
                wanted = [schema.get_field_index(field) for field in fields]
                options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
                batch = pa.ipc.open_file(file, end, options=options).get_batch(position)
        except (OSError, pa.ArrowInvalid) as error:
            raise StorageError(f"Cannot read a temporary file in {volume.folder}: {error}") from None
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
        raise StorageError(f"Cannot keep rows in {folder}: {error}. Choose another cache_dir.") from None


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


class PartlyHeld:
    """Rows of which the first stay in memory, and any others are in a spool file."""

    def __init__(self, batches: Batches, most_bytes: int, folder: str, owner: str) -> None:
        self._held: list[pa.RecordBatch] = []
        self._offsets, self._file = [0], SpoolFile(None, (), (0,))
        for batch in batches:
            if (most_bytes := most_bytes - used_bytes(batch)) < 0:
                self._file = write_spool(chain([batch], batches), folder, owner)
                break
            self._held.append(batch)
            self._offsets.append(self._offsets[-1] + batch.num_rows)

    @property
    def rows(self) -> int:
        return self._offsets[-1] + self._file.rows

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        index = bisect_right(self._offsets, start) - 1
        start, stop = start - self._offsets[index], stop - self._offsets[index]
        if index < len(self._held):
            return self._held[index].select(fields).slice(start, stop - start)
        return self._file.block(fields, start, stop)

    def remove(self) -> None:
        self._held.clear()
        self._file.remove()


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
