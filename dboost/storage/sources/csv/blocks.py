"""Parsing a file a few megabytes at a time, from any row on.

A cut is only a guess at where a row starts, because a quoted cell may hold line ends. The parser checks it: text
that starts at a row and leaves no quote open also ends at one.
"""

import codecs
import csv
import io
import lzma
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.csv.database import RefusedError, call_on_text
from dboost.storage.sources.csv.dialect import CsvFile, is_blank, split_rows
from dboost.storage.sources.csv.options import setting

COMPRESSED = r"\.(gz|bz2|xz|zst|lz4)"
BLOCK_BYTES = 4 * 2**20
SAMPLE_BYTES = 2**18
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_LEAST_SPAN_BYTES, _MOST_SPANS = 2 * BLOCK_BYTES, 256
_MOST_BLOCK_CELLS = 2**19
_LINE_END = rb"(?:\r\n?|\n)"
_ADVICE = " If the file is whole, set its delimiter, skip_rows, escape or encoding in csv_options."


class _OpenQuoteError(DataError):
    """A block ends inside a quoted cell."""


@dataclass(frozen=True)
class Span:
    """The rows of a file that one task parses. They lie between the first cuts after these two bytes."""

    file: CsvFile
    start: int = 0
    stop: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop is None

    def tables(self, floats: Sequence[bool], decimal: str, size: int) -> Iterator[tuple[pa.Table, bool]]:
        """Yield each block's cells, and whether the file ends there. `floats` marks the columns to try as such."""
        file, rest, line = self.file, b"", 1
        size = min(size, _MOST_BLOCK_CELLS * file.cell_bytes)
        for index, (chunk, following) in enumerate(pairwise(chain(self._utf8_chunks(size), [None]))):
            data = rest + (chunk or b"")
            if index == 0 and self.start == 0:
                above = rb"(?:\xef\xbb\xbf)?(?:[^\r\n]*+(?:%b|$)){%d}" % (_LINE_END, file.lines_above_rows)
                data, line = re.sub(above, b"", data, count=1), 1 + file.lines_above_rows
            cut = len(data) if following is None else _cut(data, max(0, len(data) - size // 16), file)
            try:
                if (block := data[:cut]) and not block.isspace():
                    yield _parse(block, file, line, floats, decimal), following is None and self.stop is None
            except _OpenQuoteError:
                if following is None or len(data) > 4 * BLOCK_BYTES:
                    raise
                block = b""
            rest = data[len(block) :]
            if self.is_whole:  # Only a whole file's errors are shown.
                line += block.count(b"\n") or block.count(b"\r")

    def _utf8_chunks(self, size: int) -> Iterator[bytes]:
        encoding = self.file.options.encoding or "utf-8"
        with opened(location := self.file.entry.location) as stream, ThreadPoolExecutor(1) as thread:
            chunks = self._chunks(stream, size)
            if _compression(location):  # It cannot be divided, but another core can decompress it.
                chunks = _read_ahead(chunks, thread)
            yield from chunks if encoding == "utf-8" else map(str.encode, codecs.iterdecode(chunks, encoding))

    def _chunks(self, stream: Any, size: int) -> Iterator[bytes]:
        stop = self.stop and self._row_after(stream, self.stop)
        if not self.is_whole:
            stream.seek(self.start and self._row_after(stream, self.start))
        while chunk := stream.read(size if stop is None else min(size, max(0, stop - stream.tell()))):
            yield chunk

    def _row_after(self, stream: Any, offset: int) -> int:
        stream.seek(offset)
        if not (cut := _cut(stream.read(SAMPLE_BYTES), 0, self.file)):
            raise DataError(f"The rows of {self.file.name} are too long to divide it.")
        return offset + cut


def spans_of(file: CsvFile, size: int | None) -> list[Span]:
    """Divide a file by its size alone, so that the spans are the same on any runner."""
    is_like_ascii = b"\n,".decode(file.options.encoding or "utf-8", "ignore") == "\n,"
    # Disks and object stores serve any range to any thread. An archive is slow to, and memory:// has one cursor.
    has_ranges = (location := file.entry.location).is_local or location.filesystem.async_impl
    if not (size and is_like_ascii and has_ranges) or _compression(location):
        return [Span(file)]
    count = max(1, min(size // _LEAST_SPAN_BYTES, _MOST_SPANS))
    starts = [size * index // count for index in range(count)]
    return [Span(file, start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


@contextmanager
def opened(location: Location) -> Iterator[Any]:
    with location.reading("CSV", _ADVICE), ExitStack() as stack:
        file = stack.enter_context(location.open())
        if (suffix := _compression(location)) == "xz":
            yield stack.enter_context(lzma.open(file))
        else:
            yield pa.input_stream(file, _CODECS[suffix], buffer_size=SAMPLE_BYTES) if suffix else file


def wrong_encoding(name: str, encoding: str) -> DataError:
    return DataError(
        f"{name} is not {encoding} text. Name its encoding, as in "
        f"{setting(encoding='cp1252')} or {setting(encoding='utf-16')}."
    )


def _read_ahead(chunks: Iterator[bytes], thread: ThreadPoolExecutor) -> Iterator[bytes]:
    chunk = next(chunks, b"")
    while chunk:
        following = thread.submit(next, chunks, b"")
        yield chunk
        chunk = following.result()


def _compression(location: Location) -> str:
    return "".join(re.findall(f"{COMPRESSED}$", location.base_name.lower()))


def _cut(data: bytes, start: int, file: CsvFile) -> int:
    """Return the first line start that two well-formed rows follow, else the first of any kind, else 0."""
    delimiter = re.escape((file.options.delimiter or ",").encode())
    # Before Python 3.11.5 a possessive group can match wrongly, so the group is atomic instead.
    cell = rb'(?: *"(?>(?:[^"]++|""|(?<=\\)"(?!%b|[\r\n]))*)"|[^"\r\n%b]*+)' % (delimiter, delimiter)
    rows = rb"(?=(?:(?:%b%b){%d}%b[\r\n]+){2})" % (cell, delimiter, len(file.header) - 1, cell)
    found = re.compile(_LINE_END + rows).search(data, start) if data.find(b'"', start) >= 0 else None
    found = found or re.compile(_LINE_END).search(data, start)
    return found.end() if found else 0


def _parse(block: bytes, file: CsvFile, line: int, floats: Sequence[bool], decimal: str) -> pa.Table:
    # Each of the usual texts slows DuckDB down. One that first appears further on is found among text cells.
    start = block[: 2**14]
    nulls = [text for text in file.options.null_texts if file.options.missing or text.encode() in start]

    def read(text: bytes, floats: Sequence[bool], escape: str = '"', new_line: str | None = None) -> pa.Table:
        return call_on_text(
            "read_csv",
            text,
            columns={
                f"c{index}": "DOUBLE" if is_float else "VARCHAR" for index, is_float in enumerate(floats)
            },
            auto_detect=False,
            header=False,
            hive_partitioning=False,
            buffer_size=len(text) + 2,
            max_line_size=len(text) + 1,
            delim=file.options.delimiter,
            escape=escape,
            new_line=new_line,
            nullstr=nulls,
            decimal_separator=decimal,
        )

    texts = (False,) * len(floats)
    # DuckDB takes a blank line for a row if there is one column, and lets an escape act only on quotes.
    mark = re.escape(file.options.escape or "").encode()
    is_fit = len(floats) > 1 and not (mark and re.search(b'%b[^"]' % mark, block))
    for attempt in dict.fromkeys([tuple(floats), texts] if is_fit else []):
        with suppress(RefusedError):
            return read(block, attempt, file.options.escape or '"')
    try:
        return read(_tidy(block, file, line), texts, new_line=r"\n")
    except RefusedError as error:
        raise DataError(f"Cannot read {file.name} from line {line} on: {str(error)[:200]}") from None


def _tidy(block: bytes, file: CsvFile, first_line: int) -> bytes:
    """Rewrite what DuckDB refuses, such as mixed line ends and lines of spaces, or name the line at fault."""
    try:
        reader = split_rows(block.decode() + "\n\n", file.options)
    except UnicodeError:
        raise wrong_encoding(file.name, "utf-8") from None
    rows, line, is_open = [], first_line, True
    with suppress(csv.Error):  # It is raised for a cell that goes on and on.
        for row in reader:
            rows.append((line, row))
            line = first_line + reader.line_num
        # The blank line that was added gives an empty row, unless a quote has swallowed it.
        line, last = rows.pop()
        is_open = bool(last)
    out, width = io.StringIO(), len(file.header)
    writer = csv.writer(out, delimiter=reader.dialect.delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for number, row in rows:
        if is_blank(row) and not (width == 1 and row == [""]):
            continue
        if len(row) < width or any(row[width:]):
            raise DataError(
                f"Line {number} of {file.name} has {len(row)} cells, but the table has {width} columns.{_ADVICE}"
            )
        writer.writerow(row[:width])
    if is_open:
        raise _OpenQuoteError(f"A quote in the row at line {line} of {file.name} never closes.")
    return out.getvalue().encode()
