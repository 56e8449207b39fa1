"""Cutting, joining and sizing streams of record batches."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from dboost.training.protocol.source import ReadLimits

Batches = Iterator[pa.RecordBatch]


def batch_bytes(limits: ReadLimits) -> int:
    """Return the bytes for one batch. Several exist at once: the caller's, the next, and a converted copy."""
    return limits.memory // 10


def reader_bytes(limits: ReadLimits) -> int:
    """Return the bytes for a format's decoders. The rest is for batches and the allocators' reserves."""
    return limits.memory * 2 // 5


def rows_within(budget: int, row_bytes: float, limits: ReadLimits) -> int:
    return max(1, min(limits.batch_rows, int(budget / max(1, row_bytes))))


def stored_bytes(rows: pa.RecordBatch | pa.Table) -> int:
    """Return the bytes that these rows take. A dictionary is shared with other rows, so only its codes count."""
    arrays = (array for column in rows.columns for array in getattr(column, "chunks", [column]))
    return sum(used_bytes(getattr(array, "indices", array)) for array in arrays)


def used_bytes(rows: pa.Array | pa.RecordBatch) -> int:
    """Return the bytes of the parts of their buffers that these rows use, dictionaries included."""
    try:
        return int(rows.nbytes)
    except pa.ArrowTypeError:  # Arrow cannot tell which part of its buffers a view uses.
        return int(rows.get_total_buffer_size())


def serialise(batch: pa.RecordBatch) -> pa.Buffer:
    """Copy a batch into one buffer, for another process. It is measured first, because growing a buffer is slow."""
    _write_stream(batch, counter := pa.MockOutputStream())
    buffer = pa.allocate_buffer(counter.size())
    _write_stream(batch, pa.FixedSizeBufferWriter(buffer))
    return buffer


def _write_stream(batch: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_batch(batch)


def deserialise(buffer: pa.Buffer) -> pa.RecordBatch:
    if buffer.address % 8:  # A message puts its buffers anywhere, but numbers must be aligned.
        buffer = pa.py_buffer(buffer.to_pybytes())
    return pa.ipc.open_stream(buffer, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()


def blank_batches(rows: int, batch_rows: int) -> Batches:
    """Yield batches that have rows but no columns."""
    for start in range(0, rows, batch_rows):
        yield pa.RecordBatch.from_arrays([pa.nulls(min(batch_rows, rows - start))], [""]).select([])


def trim(batches: Iterable[pa.RecordBatch], start: int, stop: int) -> Batches:
    """Yield the rows from `start` up to `stop`, and read no further."""
    row = 0
    for batch in batches:
        first, last = max(start - row, 0), min(stop - row, batch.num_rows)
        if first < last:
            yield batch if last - first == batch.num_rows else batch.slice(first, last - first)
        row += batch.num_rows
        if row >= stop:
            return


def side_by_side(streams: Sequence[Batches]) -> Batches:
    """Join streams of the same rows and different columns, however each is cut."""
    heads = [next(stream, None) for stream in streams]
    while all(head is not None for head in heads):
        batch = _join([head for head in heads if head is not None])
        rows = batch.num_rows
        yield batch
        del batch
        for index, head in enumerate(heads):
            if head is not None and head.num_rows > rows:
                heads[index] = head.slice(rows)
            else:
                # Letting go first frees a decoded chunk before its successor is decoded.
                heads[index] = head = None
                heads[index] = next(streams[index], None)


def _join(heads: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(heads) == 1:
        return heads[0]
    rows = min(head.num_rows for head in heads)
    arrays = [array for head in heads for array in head.slice(0, rows).columns]
    return pa.RecordBatch.from_arrays(arrays, [name for head in heads for name in head.schema.names])


def coalesce(batches: Iterable[pa.RecordBatch], limits: ReadLimits) -> Batches:
    """Join runs of small batches. Those of a quarter of the limits or more are not worth a copy."""
    pending: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        added = batch.get_total_buffer_size()
        is_large = 4 * batch.num_rows >= limits.batch_rows or 4 * added >= batch_bytes(limits)
        # Each array also costs its bookkeeping, which outweighs the values of a tiny file.
        added += 512 * batch.num_columns
        fits = rows + batch.num_rows <= limits.batch_rows and size + added <= batch_bytes(limits)
        if pending and (is_large or not fits or not batch.schema.equals(pending[0].schema)):
            yield _drain(pending)
            rows = size = 0
        if is_large:
            yield batch
        else:
            pending.append(batch)
            rows, size = rows + batch.num_rows, size + added
    if pending:
        yield _drain(pending)


def _drain(pending: list[pa.RecordBatch]) -> pa.RecordBatch:
    joined = pending[0] if len(pending) == 1 else pa.concat_batches(pending)
    pending.clear()
    return joined
