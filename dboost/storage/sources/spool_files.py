"""Streams of batches, kept as private Arrow IPC files so that their rows get numbers and can be read again.

A file is read one *block* at a time: a record batch that is small enough for any reader's budget.
"""

import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from dboost.errors import StorageError
from dboost.storage.sources.batches import Batches
from dboost.storage.sources.checksums import add_to_checksums
from dboost.storage.sources.layout import FieldPath
from dboost.training.source import ReadLimits

PREFIX = "dboost-spool-"
_BLOCK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class SpoolFile:
    path: str
    offsets: tuple[int, ...]
    """The first row of each block, then the number of rows."""
    checksum: int

    @property
    def rows(self) -> int:
        return self.offsets[-1]

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        """The rows from `start` up to `stop`, or to the end of their block if that comes first."""
        index = bisect_right(self.offsets, start) - 1
        try:
            # A mapped file would count against the worker's memory.
            with pa.OSFile(self.path) as file:
                schema = pa.ipc.open_file(file).schema
                wanted = [schema.get_field_index(field) for field in fields]
                options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=wanted)
                batch = pa.ipc.open_file(file, options=options).get_batch(index)
        except (OSError, pa.ArrowInvalid) as error:
            raise StorageError(f"Cannot read the temporary file {self.path}: {error}") from None
        return batch.slice(start - self.offsets[index], stop - start)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.remove(self.path)


def write_spool(batches: Iterable[pa.RecordBatch], folder: str) -> SpoolFile:
    """The batches share one schema, and the same dictionaries if they have any."""
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        handle, path = tempfile.mkstemp(".arrow", PREFIX, folder)
        os.close(handle)
        with ExitStack() as on_failure:
            on_failure.callback(os.remove, path)
            spooled = _write_blocks((block for batch in batches for block in _blocks(batch)), path)
            on_failure.pop_all()
    except OSError as error:
        raise StorageError(f"Cannot keep rows in {folder}: {error}. Choose another cache_dir.") from None
    return spooled


def _write_blocks(blocks: Batches, path: str) -> SpoolFile:
    offsets, writer = [0], None
    checksums: dict[str, int] = {}
    with ExitStack() as stack:
        for block in blocks:
            if writer is None:
                options = pa.ipc.IpcWriteOptions(use_threads=False)
                sink = stack.enter_context(pa.OSFile(path, "wb"))
                writer = stack.enter_context(pa.ipc.new_file(sink, block.schema, options=options))
            writer.write_batch(block)
            add_to_checksums(checksums, block)
            offsets.append(offsets[-1] + block.num_rows)
    # Integers hash alike in every process.
    return SpoolFile(path, tuple(offsets), hash(tuple(checksums.values())))


def _blocks(batch: pa.RecordBatch) -> Batches:
    # A dictionary is written once, so only its codes count.
    size = sum(getattr(array, "indices", array).nbytes for array in batch.columns)
    step = max(1, batch.num_rows * _BLOCK_BYTES // max(1, size))
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))


class Blocks(Protocol):
    """A spool file, here or elsewhere."""

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch: ...


@dataclass(frozen=True, eq=False)
class SpooledPiece:
    name: str
    blocks: Blocks

    def narrow(self, start: int, stop: int) -> "SpooledPiece":
        return self

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        fields = list(dict.fromkeys(path[0] for path in paths))
        while start < stop:
            block = self.blocks.block(fields, start, stop)
            for row in range(0, block.num_rows, limits.batch_rows):
                yield block.slice(row, limits.batch_rows)
            start += block.num_rows
