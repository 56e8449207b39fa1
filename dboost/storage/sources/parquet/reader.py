"""Parquet files, streamed row group by row group."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa
import pyarrow.parquet as pq

from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches, trim
from dboost.storage.sources.core.bounds import Bounds, Scope
from dboost.storage.sources.core.column_blocks import read_blocks, read_in_memory
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, pandas_index_names, spark_labels
from dboost.storage.sources.core.flattener import leaves_of
from dboost.storage.sources.core.pieces import Entry, FilePiece, Part, StoredFormat
from dboost.storage.sources.files.stamps import Stamp, changed, file_stamp
from dboost.storage.sources.parquet.read_plan import Planner
from dboost.storage.sources.parquet.statistics import Wanted, fields_of, read_statistics
from dboost.training.protocol.source import ReadLimits

# Threads wait on an object store, but on a local disk they only contend for the interpreter.
_LOCAL_THREADS, _REMOTE_THREADS = 2, 16
_LOCAL_BUFFER_BYTES, _REMOTE_BUFFER_BYTES = 16 * 1024, 1024 * 1024
_TINY_FILE_BYTES = 256 * 1024
_FOOTER_END_BYTES = 8  # A file ends with the size of its footer, and with the letters PAR1.
_ALL_ROWS = Scope()
_FOOTERS: "WeakValueDictionary[ParquetPiece, pq.FileMetaData]" = WeakValueDictionary()
"""Threads that read one file at the same time share its decoded footer."""


@dataclass(frozen=True, eq=False)
class ParquetPiece(FilePiece):
    rows: int
    stamp: Stamp
    starts: tuple[int, ...]
    footer_bytes: int
    bounds: Mapping[FieldPath, Bounds]

    @property
    def group_starts(self) -> Sequence[int]:
        return self.starts

    @property
    def statistics(self) -> Mapping[FieldPath, Bounds]:
        return self.bounds

    def narrow(self, start: int, stop: int) -> "ParquetPiece":
        """Leave the statistics behind, because only the process that opens the file needs them."""
        return replace(self, bounds={}) if self.bounds else self

    def fingerprint(self) -> str:
        return repr(self.stamp)

    def read(self, paths: Sequence[FieldPath], start: int, stop: int, limits: ReadLimits) -> Batches:
        with self.location.reading("Parquet"), self._open() as file:
            buffer_bytes = _LOCAL_BUFFER_BYTES if self.location.is_local else _REMOTE_BUFFER_BYTES
            open_reader = partial(_open_reader, file, buffer_size=0 if self._is_tiny else buffer_bytes)
            plain = open_reader(metadata=_FOOTERS.get(self) or self._remote_footer(file))
            _FOOTERS[self] = footer = _FOOTERS.get(self) or plain.metadata
            # A reader is told which columns to give as dictionaries when it is made. The latest is reused.
            reopen = lru_cache(maxsize=1)(partial(open_reader, metadata=footer))
            planner = Planner(plain, file, paths, buffer_bytes, limits)
            for group, first, last in _row_groups(footer, start, stop):
                plan = planner.plan(group)
                reader = reopen(read_dictionary=plan.dictionary_columns) if plan.dictionary_columns else plain
                # Only `trim` may refer to a decoder, so that its buffers go as soon as its block ends.
                decoders = (self._decode(reader, group, block, plan.batch_rows) for block in plan.blocks)
                blocks = [trim(decoder, first, last) for decoder in decoders]
                if plan.fits_in_memory:
                    yield from read_in_memory(blocks)
                else:
                    yield from read_blocks(blocks, limits.scratch)

    @property
    def _is_tiny(self) -> bool:
        return 0 < (self.stamp.size or 0) <= _TINY_FILE_BYTES

    def _remote_footer(self, file: Any) -> pq.FileMetaData | None:
        if self.location.is_local or self._is_tiny or not self.stamp.size:
            return None
        return _open_reader(_fetch_footer(file, self.stamp.size, self.footer_bytes)).metadata

    @contextmanager
    def _open(self) -> Iterator[Any]:
        """Open the file, and raise if it has changed since its footer was read. A tiny one is fetched whole."""
        if self._is_tiny:
            content = self.location.read_bytes()
            self._check_unchanged()
            yield pa.BufferReader(content)
            return
        self._check_unchanged()
        with self.location.open() as file:
            yield file
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if file_stamp(self.location) != self.stamp:
            raise changed(self.name)

    def _decode(self, reader: pq.ParquetReader, group: int, columns: list[int], batch_rows: int) -> Batches:
        with self.location.reading("Parquet"):
            yield from reader.iter_batches(batch_rows, [group], column_indices=columns, use_threads=False)


def _open_reader(file: Any, **options: Any) -> pq.ParquetReader:
    # Unlike `ParquetFile`, this selects by position, so a column "a.b" is never taken for a struct's field.
    reader = pq.ParquetReader()
    # In nanoseconds, Spark's 9999-12-31 wraps round to 1816.
    reader.open(
        file, pre_buffer=False, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options
    )
    return reader


def _fetch_footer(file: Any, file_bytes: int, expected_bytes: int) -> pa.BufferReader:
    """Fetch the end of a file that holds its footer. Arrow would fetch 64 KiB, which is all of a small file."""
    file.seek(max(0, file_bytes - expected_bytes))
    end = file.read(min(file_bytes, expected_bytes))
    needed = int.from_bytes(end[-_FOOTER_END_BYTES:-4], "little") + _FOOTER_END_BYTES
    if end.endswith(b"PAR1") and len(end) < needed <= file_bytes:
        file.seek(file_bytes - needed)
        end = file.read(needed - len(end)) + end
    return pa.BufferReader(end)


def _row_groups(metadata: pq.FileMetaData, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each row group that has some of these rows, with their range within it."""
    offset = 0
    for group in range(metadata.num_row_groups):
        rows = metadata.row_group(group).num_rows
        first, last = max(start - offset, 0), min(stop - offset, rows)
        if first < last:
            yield group, first, last
        offset += rows


@dataclass(eq=False)
class _FileSet:
    """The files that have one schema, each with its number of rows."""

    schema: pa.Schema
    wanted: list[tuple[FieldPath, pa.Field]]
    pieces: list[tuple[ParquetPiece, int]] = field(default_factory=list)


def open_files(entries: Sequence[Entry], scope: Scope = _ALL_ROWS) -> list[Part]:
    """Read the footers, and return one part for each file."""

    def wanted(schema: pa.Schema) -> list[tuple[FieldPath, pa.Field]]:
        return [(path, x) for path, x in fields_of(schema) if scope.wants(path)] if scope.names else []

    return open_with_schemas(entries, wanted)[0]


def open_with_schemas(
    entries: Sequence[Entry], wanted: Wanted
) -> tuple[list[Part], dict[FlatSchema, pa.Schema]]:
    """Return one part for each file, and the stored schema behind each of their layouts."""
    reader = _FooterReader(wanted)
    sets = reader.sets
    threads = _LOCAL_THREADS if all(entry.location.is_local for entry in entries) else _REMOTE_THREADS
    with ThreadPoolExecutor(threads) as pool:
        apply = pool.map if len(entries) > 1 else map
        footers = list(apply(reader.read, (entry.location for entry in entries)))
    for piece, file_set in footers:
        file_set.pieces.append((piece, piece.rows))
    layouts = {x: FlatSchema.of(leaves_of(x.schema, x.pieces), x.pieces[0][0].name) for x in sets.values()}
    parts = [
        Part(piece, layouts[file_set], 0, piece.rows, entry=entry)
        for (piece, file_set), entry in zip(footers, entries, strict=True)
    ]
    return parts, {layout: file_set.schema for file_set, layout in layouts.items()}


class _FooterReader:
    """Reads the footers of many files, on any number of threads, and groups the files by their schemas."""

    def __init__(self, wanted: Wanted) -> None:
        self.sets: dict[Hashable, _FileSet] = {}
        self._wanted, self._latest_bytes = wanted, 0

    def read(self, location: Location) -> tuple[ParquetPiece, _FileSet]:
        advice = "" if location.path.endswith(".parquet") else " A CSV file's name must end in .csv."
        with location.reading("Parquet", advice), location.open() as file:
            stamp = file_stamp(location)
            if location.is_local or not stamp.size:
                reader = _open_reader(file)
            else:
                # The footers of one table are of nearly one size, so the latest one is a good guess.
                guess = self._latest_bytes * 17 // 16 or min(2**16, 2**10 + stamp.size // 128)
                reader = _open_reader(_fetch_footer(file, stamp.size, guess))
            metadata, file_set = reader.metadata, self._set_of(reader.schema_arrow)
            self._latest_bytes = footer_bytes = metadata.serialized_size + _FOOTER_END_BYTES
            sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups - 1)]
            starts, bounds = tuple(accumulate(sizes, initial=0)), read_statistics(reader, file_set.wanted)
            return ParquetPiece(location, metadata.num_rows, stamp, starts, footer_bytes, bounds), file_set

    def _set_of(self, schema: pa.Schema) -> _FileSet:
        fields = schema.remove_metadata().serialize().to_pybytes()
        key = fields, pandas_index_names(schema), tuple(spark_labels(schema).items())
        return self.sets.get(key) or self.sets.setdefault(key, _FileSet(schema, self._wanted(schema)))


# Hive's files have no extension, and a file that is skipped loses rows unseen, so every file is tried.
FORMAT = StoredFormat.with_scope(lambda location, names: names is None, open_files)
