"""Streams of batches, kept as Arrow IPC files so that their rows get numbers and can be read again.

A file is read one *block* at a time: a record batch that is small enough for any reader's budget.
Files lie end to end in a *volume*, a temporary file with no name, which not even a crash leaves behind.
"""

import os
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from dboost.errors import StorageError
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.checksums import add_to_checksums
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.storage.sources.core.pieces import Piece
from dboost.training.protocol.source import ReadLimits

_BLOCK_BYTES = 4 * 2**20


class _Volume:
    """A temporary file that lasts while any spool file in it does. Sharing it saves file handles."""

    def __init__(self, folder: str, key: str) -> None:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        file = tempfile.TemporaryFile(prefix="dboost-", dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.folder, self.key, self.path = folder, key, f"/dev/fd/{file.fileno()}"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _find_volume, (self.key,)


_VOLUMES: weakref.WeakValueDictionary[str, _Volume] = weakref.WeakValueDictionary()


def _find_volume(key: str) -> _Volume | None:
    return _VOLUMES.get(key)


@dataclass
class SpoolFile:
    volume: _Volume | None
    end: int
    offsets: tuple[int, ...]
    """These are the first row of each block, and then the number of rows."""
    checksum: int

    @property
    def rows(self) -> int:
        return self.offsets[-1]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        """Return the rows from `start` up to `stop`, or to the end of their block if that comes first."""
        index = bisect_right(self.offsets, start) - 1
        if (volume := self.volume) is None:
            raise StorageError("These rows are gone, because their job has ended or is another process's.")
        try:
            # A mapped file would count against the worker's memory.
            with pa.OSFile(volume.path) as file:
                schema = pa.ipc.open_file(file, self.end).schema
                wanted = [schema.get_field_index(field) for field in fields]
                options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
                batch = pa.ipc.open_file(file, self.end, options=options).get_batch(index)
        except (OSError, pa.ArrowInvalid) as error:
            raise StorageError(f"Cannot read a temporary file in {volume.folder}: {error}") from None
        return batch.slice(start - self.offsets[index], stop - start)

    def remove(self) -> None:
        self.volume = None


def write_spool(batches: Iterable[pa.RecordBatch], folder: str, owner: str) -> SpoolFile:
    """Write batches that share a schema and any dictionaries. An owner's files free their space together."""
    try:
        key = f"{owner} {threading.get_ident()} {folder}"
        volume = _VOLUMES[key] = _VOLUMES.get(key) or _Volume(folder, key)
        return _write_blocks((block for batch in batches for block in _blocks(batch)), volume)
    except OSError as error:
        raise StorageError(f"Cannot keep rows in {folder}: {error}. Choose another cache_dir.") from None


def _write_blocks(blocks: Batches, volume: _Volume) -> SpoolFile:
    offsets, writer = [0], None
    checksums: dict[str, int] = {}
    with ExitStack() as stack:
        sink = stack.enter_context(pa.OSFile(volume.path, "ab"))
        for block in blocks:
            if writer is None:
                options = pa.ipc.IpcWriteOptions(use_threads=False)
                writer = stack.enter_context(pa.ipc.new_file(sink, block.schema, options=options))
            writer.write_batch(block)
            add_to_checksums(checksums, block)
            offsets.append(offsets[-1] + block.num_rows)
    # Integers hash alike in every process.
    return SpoolFile(volume, os.stat(volume.path).st_size, tuple(offsets), hash(tuple(checksums.values())))


def _blocks(batch: pa.RecordBatch) -> Batches:
    # A dictionary is written once, so only its codes count.
    size = sum(getattr(array, "indices", array).nbytes for array in batch.columns)
    step = max(1, batch.num_rows * _BLOCK_BYTES // max(1, size))
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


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
