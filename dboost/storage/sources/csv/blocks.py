"""Parsing a file a few megabytes at a time. Arrow gives each block's columns their types, by all its rows."""

import codecs
import math
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from fsspec.utils import read_block
from pyarrow import csv

from dboost.errors import DataError
from dboost.kernels.arrow_arrays import has_leading_zero
from dboost.model.values import to_numpy
from dboost.storage.sources.csv.dialect import BLANK, CsvFile
from dboost.storage.sources.csv.files import ADVICE, compression, opened
from dboost.storage.sources.csv.spellings import PLACEHOLDERS, contains, matches

_BLOCK_BYTES, _MOST_SPANS, _MOST_ROW_BYTES = 2**21, 128, 2**24
_SHORT_BYTES = 2**18  # A longer block with no quotes gets no added ending, which saves copying it.


@dataclass(frozen=True, eq=False)
class Span:
    """The rows that one task parses: a block from the line after each offset, or else the whole file."""

    file: CsvFile
    offsets: range | None = None

    def blocks(self, texts: Collection[str]) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Yield each block, and whether the file ends there. The columns in `texts` get no type."""
        file, rest, line = self.file, b"", 1
        skip = 0 if self.offsets and self.offsets.start else file.lines_above_rows
        ends_file = not self.offsets or self.offsets.stop == file.size
        for chunk, following in pairwise(chain(self._chunks(), [None])):
            data = rest + (chunk or b"")
            data += b"\n" if following is None and not data.endswith(b"\n") else b""
            cut = 1 + max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1))
            table, unfinished = _parse_and_check(data[:cut], file, texts, skip, line)
            yield from ((block, ends_file and following is None) for block in table.to_batches())
            rest, skip = unfinished + data[cut:], 0
            if not self.offsets:  # Only a whole file's errors are shown.
                line += _lines(data) - _lines(rest)
            if len(rest) > _MOST_ROW_BYTES:
                break
        if rest:
            raise DataError(f"A quote in the row at line {line} of {file.name} never closes.")

    def _chunks(self) -> Iterator[bytes]:
        encoding, offsets = self.file.options.encoding or "utf-8", self.offsets
        with opened(self.file.entry.location) as stream, ThreadPoolExecutor(1) as thread:
            if offsets:
                chunks = (read_block(stream, x, min(offsets.step, offsets.stop - x), b"\n") for x in offsets)
            else:
                chunks = _read_ahead(stream, thread)
            yield from chunks if encoding == "utf-8" else map(str.encode, codecs.iterdecode(chunks, encoding))


def spans_of(file: CsvFile) -> list[Span]:
    """Divide a file by its size alone, so that the spans are the same on any runner."""
    is_like_ascii = b"\n,".decode(file.options.encoding or "utf-8", "ignore") == "\n,"
    # Disks and object stores serve any range to any thread. An archive seeks slowly, and memory:// has one cursor.
    has_ranges = (location := file.entry.location).is_local or location.filesystem.async_impl
    if not (file.size and file.size > _BLOCK_BYTES and is_like_ascii and has_ranges) or compression(location):
        return [Span(file)]
    count = math.ceil(file.size / _BLOCK_BYTES)
    step = math.ceil(file.size / count)
    length = step * math.ceil(count / _MOST_SPANS)
    return [Span(file, range(x, min(x + length, file.size), step)) for x in range(0, file.size, length)]


def _read_ahead(stream: Any, thread: ThreadPoolExecutor) -> Generator[bytes, None, None]:
    """Let another core fetch and decompress a file that cannot be divided."""
    chunk = stream.read(_BLOCK_BYTES)
    while chunk:
        following = thread.submit(stream.read, _BLOCK_BYTES)
        yield chunk
        chunk = following.result()


def _lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _parse_and_check(
    data: bytes, file: CsvFile, texts: Collection[str], skip: int, line: int
) -> tuple[pa.Table, bytes]:
    """Parse whole lines, and then once more as text any columns in which Arrow's type loses something."""
    table, unfinished = _parse(data, file, texts, skip, line)
    names, types, marks = table.column_names, table.schema.types, "|".join(map(re.escape, PLACEHOLDERS))
    # Arrow reads a padded -999 as a number, even if it stands for missing.
    padded = "".join(f"| +{text}|{text} +" for text in map(re.escape, file.options.missing))
    lossy = {
        pa.int64(): rf"0\w+{padded}",
        pa.float64(): r"\d{19,20}" + padded,
        pa.bool_(): marks,
        pa.null(): marks,
    }
    edge = rf'[\r\n"{re.escape(file.options.delimiter or ",")}]'
    for kind, pattern in lossy.items():
        chosen = [name for name, found in zip(names, types, strict=True) if found == kind]
        if not chosen or not (padded or _may_lose(table.select(chosen), data, file)):
            continue
        if contains(data, f"(^|{edge})[ \t]*({pattern})[ \t]*{edge}"):
            cells, _ = _parse(data, file, chosen, skip, line, chosen)
            lost = {
                name for name in chosen if matches(cells[name].chunk(0), rf"\s*({pattern})\s*").true_count
            }
            table = pa.Table.from_arrays([(cells if name in lost else table)[name] for name in names], names)
    return table, unfinished


def _may_lose(alike: pa.Table, data: bytes, file: CsvFile) -> bool:
    """Rule out huge integers among floats, and leading zeros among integers, faster than a search does."""
    if alike[0].type == pa.float64():
        return any((to_numpy(values.chunk(0)) >= 2**63).any() for values in alike.columns)
    delimiter = ord(file.options.delimiter or ",")
    return alike[0].type != pa.int64() or has_leading_zero(np.frombuffer(data, np.uint8), delimiter)


def _parse(
    data: bytes, file: CsvFile, texts: Collection[str], skip: int, line: int, only: Sequence[str] = ()
) -> tuple[pa.Table, bytes]:
    """Return the rows of some whole lines, and any last row that these leave inside quotes."""
    options, faulty = file.options, list[Any]()
    # This ends any open quote in a row that is too long, so Arrow reports where the last whole row ends.
    is_plain = b'"' not in data and not options.escape and len(data) > _SHORT_BYTES
    ending = "" if is_plain else 'x"' + (options.delimiter or ",") * len(file.header)
    size, expected = len(data) + len(ending), int(bool(ending))

    def note(row: Any) -> str:
        faulty.extend([row] if row.text.strip(BLANK + "\t") else [])
        return "skip" if len(faulty) <= expected else "error"

    reading = csv.ReadOptions(use_threads=False, block_size=size, skip_rows=skip, column_names=file.columns)
    parsing = csv.ParseOptions(
        delimiter=options.delimiter,
        escape_char=options.escape or False,
        newlines_in_values=not is_plain,
        invalid_row_handler=note,
    )
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(texts, pa.string()),
        null_values=[*options.missing_in(), *PLACEHOLDERS],
        decimal_point=file.decimal or "\x01",
        include_columns=only,
    )
    with file.entry.location.reading("CSV", ADVICE):
        try:
            table = csv.read_csv(pa.py_buffer(data + ending.encode()), reading, parsing, converting)
        except pa.ArrowInvalid:
            if len(faulty) <= expected:
                raise
            before = re.split(rb"(?<![^\r\n])%b[\r\n]" % re.escape(faulty[0].text.encode()), data)[0]
            raise DataError(
                f"Line {line + _lines(before)} of {file.name} has {faulty[0].actual_columns} cells, "
                f"but the table has {len(file.header)} columns.{ADVICE}"
            ) from None
    return table, faulty[0].text.removesuffix(ending).encode() if ending else b""
