"""Reading more columns than can be decoded at once: block by block, with the earlier ones set aside."""

import sys
from collections.abc import Sequence
from tempfile import TemporaryFile, gettempdir
from typing import TypeVar

import pyarrow as pa

from dboost.errors import storage_error
from dboost.storage.sources.core.batches import Batches, side_by_side

Item = TypeVar("Item")

_WRITE_BUFFER_BYTES = 256 * 1024
_HAS_DESCRIPTOR_PATHS = sys.platform == "linux"


def pack(items: Sequence[Item], costs: Sequence[int], budget: int) -> list[list[Item]]:
    """Split items into runs that cost at most `budget`, or hold one item. The last run is filled first."""
    blocks: list[list[Item]] = []
    spent = 0
    for item, cost in zip(reversed(items), reversed(costs), strict=True):
        if not blocks or spent + cost > budget:
            blocks.append([])
            spent = 0
        blocks[-1].append(item)
        spent += cost
    return [block[::-1] for block in reversed(blocks)]


def read_in_memory(blocks: Sequence[Batches]) -> Batches:
    """Join lazy streams of the same rows, running only one at a time. All but the last wait in memory."""
    return side_by_side([*(iter(list(block)) for block in blocks[:-1]), blocks[-1]])


def read_blocks(blocks: Sequence[Batches], scratch: str | None) -> Batches:
    """Join lazy streams of the same rows, running only one at a time. All but the last go through disk."""
    if len(blocks) == 1:
        yield from blocks[0]
        return
    try:
        with TemporaryFile(prefix="dboost-", dir=scratch) as file:
            # The blocks share a file, because thousands of columns would run out of file handles.
            with pa.BufferedOutputStream(_reopened(file.fileno(), "wb"), _WRITE_BUFFER_BYTES) as sink:
                places = [_write(block, sink) for block in blocks[:-1]]
            with _reopened(file.fileno(), "rb") as spool:
                yield from side_by_side([*(_replay(spool, *place) for place in places), blocks[-1]])
    except OSError as error:
        folder = scratch or gettempdir()
        raise storage_error(f"Cannot keep a temporary file in {folder}: {error}", error) from error


def _reopened(descriptor: int, mode: str) -> pa.NativeFile:
    """Give Arrow a file that has no name, so that a crash leaves nothing. On Linux, Arrow then needs no GIL."""
    if _HAS_DESCRIPTOR_PATHS:
        return pa.OSFile(f"/dev/fd/{descriptor}", mode)
    return pa.PythonFile(open(descriptor, mode, closefd=False), mode[0])


def _write(block: Batches, sink: pa.NativeFile) -> tuple[int, int]:
    """Append the block as an Arrow stream, and return its offset and size."""
    offset = sink.tell()
    writer = None
    for batch in block:
        if writer is None:
            writer = pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(use_threads=False))
        writer.write_batch(batch)
        del batch
    if writer is not None:
        writer.close()
    return offset, sink.tell() - offset


def _replay(spool: pa.NativeFile, offset: int, size: int) -> Batches:
    if size:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield from pa.ipc.open_stream(spool.get_stream(offset, size), options=options)
