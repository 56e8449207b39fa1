"""CSV and TSV files, as streams of typed batches. They have no row numbers, so the runtime spools them."""

import codecs
import lzma
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat
from dboost.storage.sources.csv.cells import CellCounts, CellParser, Spelling
from dboost.storage.sources.csv.dialect import sniff
from dboost.storage.sources.csv.options import CsvOptions, setting

CountsByColumn = dict[str, CellCounts]

_NAME = re.compile(r"\.(?:csv|tsv|tab|txt)(?:\.(gz|bz2|xz|zst|lz4))?$", re.IGNORECASE)
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_SAMPLE_BYTES = 2**18
_BLOCK_BYTES = 2**20  # Arrow reads up to 32 blocks ahead.
_TYPING_THREADS = 2
_ADVICE = " If the file is whole, set its delimiter, skip_rows, escape or encoding in csv_options."


@dataclass(frozen=True)
class CsvFile:
    """One file, with options that the sniffer has completed."""

    entry: Entry
    options: CsvOptions
    header: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.entry.location.name

    @property
    def columns(self) -> list[str]:
        return [name or f"Unnamed: {index}" for index, name in enumerate(self.header)]

    def read(self, plan: Mapping[str, Spelling], tallies: CountsByColumn) -> Batches:
        """Yield the rows in the planned types, and add what their cells hold to `tallies`."""
        if not self.header:
            return
        with (
            _opened(self.entry.location) as stream,
            _reader(stream, self.options.encoding, self.options, self.columns) as blocks,
        ):
            yield from self.parse(self._with_quotes_closed(blocks), plan, tallies)

    def parse(self, blocks: Batches, plan: Mapping[str, Spelling], tallies: CountsByColumn) -> Batches:
        parser = CellParser(self.name, self.options, _missing(self.options))
        for batch, found in _in_threads(partial(self._typed, parser, plan), blocks):
            for name, tally in zip(batch.schema.names, found, strict=True):
                tallies[name] = tallies.get(name, CellCounts()) + tally
            yield batch

    def _with_quotes_closed(self, blocks: Batches) -> Batches:
        """Raise if a quote never closes. Arrow would take the rest of the file for one cell."""
        last = None
        for block in blocks:
            last = block.columns[-1][-1].as_py() if block.num_rows else last
            yield block
        if last and last.endswith(("\n", "\r")):
            raise DataError(f"{self.name} ends inside a cell that starts {last[:30]!r}. Close its quote.")

    def _typed(
        self, parser: CellParser, plan: Mapping[str, Spelling], block: pa.RecordBatch
    ) -> tuple[pa.RecordBatch, Sequence[CellCounts]]:
        if not self.options.expected.keeps_empty_rows and all(cells.null_count for cells in block.columns):
            block = block.filter(reduce(pc.or_, map(pc.is_valid, block.columns)))
        names = block.schema.names
        parsed = [parser.parse(name, block[name], plan.get(name, Spelling.EMPTY)) for name in names]
        arrays, tallies = zip(*parsed, strict=True)
        return pa.RecordBatch.from_arrays(list(arrays), names), tallies


def open_files(entries: Sequence[Entry], options: CsvOptions) -> tuple[list[CsvFile], CountsByColumn]:
    """Return the files and the counts of their first rows. Files that start alike are sniffed only once."""
    files, tallies = [], CountsByColumn()
    dialects: dict[str, CsvOptions] = {}
    for entry in entries:
        if not (sample := _sample(entry.location, options.encoding)).strip():
            files.append(CsvFile(entry, options, ()))
            continue
        start = "" if options.header is False else sample.lstrip().partition("\n")[0]
        # Titles may be alike in their first line only.
        if is_new := start not in dialects or bool(dialects[start].skip_rows):
            dialects[start] = sniff(sample, entry.location.name, options, _missing(options))
        with entry.location.reading("CSV", _ADVICE):
            data = pa.py_buffer(sample.encode())
            files.append(file := CsvFile(entry, dialects[start], _header(data, dialects[start], entry)))
            if is_new:
                deque(file.parse(_reader(data, "utf-8", file.options, file.columns), {}, tallies), maxlen=0)
    return files, tallies


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    suffix = "".join(_NAME.findall(location.base_name)).lower()
    with location.reading("CSV", _ADVICE), ExitStack() as stack:
        file = stack.enter_context(location.open())
        if suffix == "xz":
            file = stack.enter_context(lzma.open(file))
        yield pa.input_stream(file, _CODECS.get(suffix), buffer_size=_SAMPLE_BYTES)


def _sample(location: Location, encoding: str) -> str:
    """Return the file's first rows as text, ending with a whole row."""
    with _opened(location) as stream:
        data = stream.read(_SAMPLE_BYTES)
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")
        except UnicodeError:
            raise DataError(
                f"{location.name} is not {encoding} text. Name its encoding, as in "
                f"{setting(encoding='cp1252')} or {setting(encoding='utf-16')}."
            ) from None
    if len(data) < _SAMPLE_BYTES:
        return text + "\n"  # Arrow finds no header in a line that does not end.
    # A line that ends inside quotes ends no row.
    ends = [line.end() for line in re.finditer(r"\r\n|\n|\r(?!$)", text)]
    whole = (end for end in reversed(ends) if text.count('"', 0, end) % 2 == 0)
    return text[: next(whole, ends[-1] if ends else None)]


def _header(sample: pa.Buffer, options: CsvOptions, entry: Entry) -> tuple[str, ...]:
    reading = csv.ReadOptions(skip_rows=options.skip_rows, autogenerate_column_names=not options.header)
    with csv.open_csv(sample, reading, _parsing(options)) as reader:
        found = reader.schema.names
    if options.names and len(options.names) != len(found):
        raise DataError(
            f"csv_options gives {len(options.names)} names, but {entry.location.name} has {len(found)} columns."
        )
    numbered = (f"x{index}" for index in range(len(found)))
    names = tuple(options.names or (map(str.strip, found) if options.header else numbered))
    if len(set(named := [name for name in names if name])) < len(named):
        twice = next(name for name in named if named.count(name) > 1)
        raise DataError(f"Two columns of {entry.location.name} are named {twice!r}. Rename one.")
    return names


def _missing(options: CsvOptions) -> list[str]:
    return ["", *options.missing] if options.missing else list(csv.ConvertOptions().null_values)


def _parsing(options: CsvOptions) -> csv.ParseOptions:
    return csv.ParseOptions(
        delimiter=options.delimiter,
        escape_char=options.escape or False,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )


def _reader(stream: Any, encoding: str, options: CsvOptions, names: list[str]) -> csv.CSVStreamingReader:
    """Open a reader that gives every cell as text. Arrow is told the names, and skips the header row."""
    reading = csv.ReadOptions(
        use_threads=False,
        block_size=_BLOCK_BYTES,
        skip_rows=options.skip_rows,
        column_names=names,
        skip_rows_after_names=int(bool(options.header)),
        encoding=encoding,
    )
    converting = csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=_missing(options),
        strings_can_be_null=True,
    )
    return csv.open_csv(stream, reading, _parsing(options), converting)


def _in_threads(work: Any, blocks: Batches) -> Iterator[Any]:
    """Map over blocks in threads while the next one is read. `Executor.map` would read them all first."""
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(_TYPING_THREADS) as threads:
        for block in blocks:
            pending.append(threads.submit(work, block))
            if len(pending) > _TYPING_THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _refuse(entries: Sequence[Entry]) -> list[Part]:
    raise DataError(
        f"{entries[0].location.name} is a CSV file, and cannot be read as one table with other formats."
    )


FORMAT = StoredFormat(
    lambda location, names: names is None and bool(_NAME.search(location.base_name)), _refuse
)
