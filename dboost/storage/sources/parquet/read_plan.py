"""How to read one row group within a memory limit.

A column's reader holds its dictionary and one page, each both compressed and not, whatever the batch size.
The footer gives only the sum of a column's pages, so where that sum is large the first page headers are read.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import pyarrow.parquet as pq

from dboost.storage.sources.core.batches import batch_bytes, reader_bytes, rows_within
from dboost.storage.sources.core.column_blocks import pack
from dboost.storage.sources.core.flat_schema import FieldPath
from dboost.training.protocol.source import ReadLimits

_READER_OVERHEAD_BYTES = 8 * 1024
_SMALL_CHUNK_BYTES, _SMALL_GROUP_BYTES = 64 * 1024, 256 * 1024
# Writers give up on a dictionary at about 1 MiB, so one well below that holds all the chunk's values.
_COMPLETE_DICTIONARY_BYTES = 768 * 1024
_SHORT_GROUP_ROWS, _BLOCK_BYTES = 2**17, 8 * 2**20
_WAITING_BATCH_ROWS = 2**15  # Arrow reserves a whole batch even for the last few rows of a group.
_LIKE_BYTES = 4096
_HEADER_BYTES = 48
_DICTIONARY_PAGE = 2
_THRIFT_INTEGER, _THRIFT_STRUCT = 5, 12
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}
_OTHER_VALUE_BYTES = 16


@dataclass(frozen=True)
class ReadPlan:
    blocks: list[list[int]]
    """Each block lists Parquet columns that are decoded together."""
    dictionary_columns: tuple[int, ...]
    batch_rows: int
    fits_in_memory: bool = False
    """Whether decoded blocks can wait for the others in memory. If not, they wait on disk."""


@dataclass(frozen=True)
class _Cost:
    """The memory that a column's reader holds, and the size of its whole chunk once decoded."""

    reader_bytes: int
    decoded_bytes: float
    as_dictionary: bool = False


@dataclass(frozen=True)
class _Page:
    kind: int
    size: int
    values: int


class Planner:
    """Plans the row groups of one open file."""

    def __init__(
        self,
        reader: pq.ParquetReader,
        file: Any,
        paths: Sequence[FieldPath],
        buffer_bytes: int,
        limits: ReadLimits,
    ) -> None:
        self._metadata = reader.metadata
        self._file = file
        self._buffer_bytes = buffer_bytes
        self._limits = limits
        stored_paths = reader.column_paths
        self._fields = _columns_by_field(stored_paths, paths)
        self._columns = list(chain(*self._fields))
        self._nested = {column for column in self._columns if stored_paths[column][1:]}

    def plan(self, group: int) -> ReadPlan:
        metadata = self._metadata.row_group(group)
        return self._plan_small(metadata) or self._plan_by_cost(metadata)

    def _plan_small(self, metadata: pq.RowGroupMetaData) -> ReadPlan | None:
        """Plan a small, flat row group as one block. Costing its columns would add a third to its time."""
        held = 3 * metadata.total_byte_size + _READER_OVERHEAD_BYTES * len(self._columns)
        if self._nested or metadata.total_byte_size > _SMALL_GROUP_BYTES or held > reader_bytes(self._limits):
            return None
        describe = self._metadata.schema.column
        texts = tuple(column for column in self._columns if describe(column).physical_type == "BYTE_ARRAY")
        if not all(_suits_dictionary(metadata.column(column), None) for column in texts):
            return None
        rows = rows_within(batch_bytes(self._limits), _OTHER_VALUE_BYTES * len(self._columns), self._limits)
        return ReadPlan([self._columns], texts, rows)

    def _plan_by_cost(self, metadata: pq.RowGroupMetaData) -> ReadPlan:
        budget = reader_bytes(self._limits)
        chunks = {column: metadata.column(column) for column in self._columns}
        is_tight = sum(map(_whole_chunk_bytes, chunks.values())) > budget
        costs = self._costs(chunks, is_tight)
        held = {column: cost.reader_bytes for column, cost in costs.items()}
        decoded_bytes = sum([cost.decoded_bytes for cost in costs.values()])
        # The readers of a short row group take more memory than its values do, so few are open at a time.
        is_short = metadata.num_rows <= _SHORT_GROUP_ROWS and decoded_bytes < sum(held.values())
        fits_in_memory = is_short and decoded_bytes + max(_BLOCK_BYTES, *held.values()) <= budget
        blocks, block_bytes = [self._columns], _BLOCK_BYTES if fits_in_memory else budget
        if sum(held.values()) > block_bytes:
            field_costs = [sum(map(held.__getitem__, field)) for field in self._fields]
            blocks = [list(chain(*block)) for block in pack(self._fields, field_costs, block_bytes)]
        rows = rows_within(batch_bytes(self._limits), decoded_bytes / metadata.num_rows, self._limits)
        return ReadPlan(
            blocks,
            tuple(column for column, cost in costs.items() if cost.as_dictionary),
            min(rows, _WAITING_BATCH_ROWS) if fits_in_memory and len(blocks) > 1 else rows,
            fits_in_memory,
        )

    def _costs(self, chunks: Mapping[int, pq.ColumnChunkMetaData], is_tight: bool) -> dict[int, _Cost]:
        """Cost each column. Flat number chunks of one type and nearly one size have like pages, so one is read."""
        costs, by_likeness = {}, dict[object, _Cost]()
        for column, chunk in chunks.items():
            likeness: object = column
            if chunk.physical_type != "BYTE_ARRAY" and column not in self._nested:
                stored, decompressed = chunk.total_compressed_size, chunk.total_uncompressed_size
                dictionary = chunk.data_page_offset - (chunk.dictionary_page_offset or chunk.data_page_offset)
                steps = stored // _LIKE_BYTES, decompressed // _LIKE_BYTES, dictionary // _LIKE_BYTES
                likeness = chunk.physical_type, steps
            if likeness not in by_likeness:
                by_likeness[likeness] = self._cost(chunk, column in self._nested, is_tight)
            costs[column] = by_likeness[likeness]
        return costs

    def _cost(self, chunk: pq.ColumnChunkMetaData, is_nested: bool, is_tight: bool) -> _Cost:
        physical_type = chunk.physical_type
        is_text = physical_type == "BYTE_ARRAY"
        is_large = chunk.total_uncompressed_size > _SMALL_CHUNK_BYTES
        dictionary, page = self._first_pages(chunk) if is_large and (is_tight or is_text) else (None, None)
        held = _whole_chunk_bytes(chunk)
        if page is not None:
            held = min(held, _paged_bytes(chunk, dictionary, page) + self._buffer_bytes)
        # Nested values come with two 2-byte levels each.
        levels = 4 * chunk.num_values if is_nested else 0
        if not is_text:
            value_bytes = _VALUE_BYTES.get(physical_type, _OTHER_VALUE_BYTES)
            return _Cost(held, levels + chunk.num_values * value_bytes)
        if not is_nested and _suits_dictionary(chunk, dictionary):
            # Arrow keeps a hash table of the dictionary, and copies the dictionary into every batch.
            return _Cost(held + 4 * (dictionary.size if dictionary else 0), 4 * chunk.num_values, True)
        expanded = chunk.num_values * dictionary.size / max(1, dictionary.values) if dictionary else 0
        return _Cost(held, levels + 4 * chunk.num_values + max(expanded, chunk.total_uncompressed_size))

    def _first_pages(self, chunk: pq.ColumnChunkMetaData) -> tuple[_Page | None, _Page | None]:
        """Return the dictionary page and the first data page, as far as they can be found."""
        first = self._page_at(chunk.dictionary_page_offset or chunk.data_page_offset)
        if first is None or first.kind != _DICTIONARY_PAGE:
            return None, first
        second = self._page_at(chunk.data_page_offset)
        return first, second if second and second.kind != _DICTIONARY_PAGE else None

    def _page_at(self, offset: int) -> _Page | None:
        self._file.seek(offset)
        return _parse_header(self._file.read(_HEADER_BYTES))


def _columns_by_field(stored_paths: Sequence[Sequence[str]], paths: Sequence[FieldPath]) -> list[list[int]]:
    """Return the Parquet columns under these paths, grouped by top-level field, in the order asked for."""
    flat = {stored[0]: column for column, stored in enumerate(stored_paths) if not stored[1:]}
    names = dict.fromkeys([path[0] for path in paths])
    if len(flat) == len(stored_paths) and names.keys() <= flat.keys():
        return [[flat[name]] for name in names]
    wanted = set(paths)
    fields: dict[str, list[int]] = {name: [] for name in names}
    for column, stored in enumerate(stored_paths):
        if stored[0] in fields and (
            len(stored) == 1 or any(tuple(stored[: depth + 1]) in wanted for depth in range(len(stored)))
        ):
            fields[stored[0]].append(column)
    if absent := [name for name, columns in fields.items() if not columns]:
        raise ValueError(f"it has changed since it was opened, and no longer has the column {absent[0]!r}")
    return list(fields.values())


def _whole_chunk_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Bound a reader's memory: a chunk that is all dictionary is held as stored, decompressed and decoded."""
    return int(_READER_OVERHEAD_BYTES + chunk.total_compressed_size + 2 * chunk.total_uncompressed_size)


def _paged_bytes(chunk: pq.ColumnChunkMetaData, dictionary: _Page | None, page: _Page) -> int:
    # Later pages outgrow the first where the writer gives up on the dictionary.
    size = max(page.size, page.values * chunk.total_uncompressed_size // max(1, chunk.num_values))
    dictionary_size = dictionary.size if dictionary else 0
    return int(_READER_OVERHEAD_BYTES + 2 * max(size, dictionary_size) + dictionary_size)


def _suits_dictionary(chunk: pq.ColumnChunkMetaData, dictionary: _Page | None) -> bool:
    """Return whether nearly all the text is in the dictionary. Arrow adds the rest to it, without bound."""
    # Arrow cannot decode the delta encodings into a dictionary at all.
    if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
        return False
    if chunk.total_uncompressed_size <= _SMALL_CHUNK_BYTES:
        return True
    if dictionary is None or dictionary.size > _COMPLETE_DICTIONARY_BYTES:
        return False
    return bool(chunk.total_uncompressed_size - dictionary.size <= 3 * chunk.num_values + _SMALL_CHUNK_BYTES)


def _parse_header(header: bytes) -> _Page | None:
    """Read how a Thrift page header starts: three integers, perhaps a checksum, then a struct's count."""
    stream = iter(header)
    integers: list[int] = []
    for tag in stream:
        if (kind := tag & 0x0F) == _THRIFT_INTEGER:
            integers.append(_read_integer(stream))
        elif kind == _THRIFT_STRUCT and len(integers) >= 3 and next(stream, 0) & 0x0F == _THRIFT_INTEGER:
            return _Page(integers[0], integers[1], _read_integer(stream))
        else:
            break
    return None


def _read_integer(stream: Iterator[int]) -> int:
    """Read a zigzag varint that is not negative."""
    value = 0
    for shift, byte in zip(count(0, 7), stream):
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value >> 1
