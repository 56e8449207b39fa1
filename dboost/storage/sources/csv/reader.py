"""CSV and TSV files, as streams of typed batches. They have no row numbers, so the runtime spools them."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from dboost.errors import DataError
from dboost.storage.locations import Location
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.buffers import from_texts
from dboost.storage.sources.core.pieces import Entry, Part, StoredFormat
from dboost.storage.sources.csv import blocks
from dboost.storage.sources.csv.blocks import SAMPLE_BYTES, Span
from dboost.storage.sources.csv.cells import Choice, Findings, read_cells
from dboost.storage.sources.csv.columns import ColumnTypes
from dboost.storage.sources.csv.dialect import CsvFile, sniff
from dboost.storage.sources.csv.options import CsvOptions
from dboost.storage.sources.csv.spellings import COMMA, POINT
from dboost.storage.sources.csv.totals import LEAST_NON_ZEROS, without_labelled_totals

_NAME = re.compile(rf"\.(csv|tsv|psv|tab|txt)({blocks.COMPRESSED})?$", re.IGNORECASE)
_VAGUE_NAME = re.compile(rf"\.(data|dat)({blocks.COMPRESSED})?$", re.IGNORECASE)


@dataclass
class Report:
    """What reading a span has found, beside its rows."""

    findings: defaultdict[str, Findings] = field(default_factory=lambda: defaultdict(Findings))
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    non_zeros: Counter[str] = field(default_factory=Counter)
    """Each column's numbers other than zero are counted until there are enough for a sum."""
    last_row: dict[str, float] = field(default_factory=dict)
    dropped_totals: bool = False
    failed: bool = False
    """A part of a file may fail because it was cut inside a cell. Reading the whole file tells."""

    def add_numbers(self, block: pa.RecordBatch) -> None:
        for name, values in zip(block.schema.names, block.columns, strict=True):
            if values and values.type in (pa.int64(), pa.float64()):
                self.sums[name] += pc.sum(values).as_py() or 0
                if self.non_zeros[name] < LEAST_NON_ZEROS:
                    self.non_zeros[name] += values.cast(pa.bool_()).true_count
                self.last_row[name] = values[-1].as_py() or 0


def read_span(
    span: Span, plan: Mapping[str, Choice], report: Report, size: int = blocks.BLOCK_BYTES
) -> Batches:
    """Yield the rows in the planned types, and fill in the report."""
    file, options, names = span.file, span.file.options, span.file.columns
    plain = COMMA if Choice(COMMA) in plan.values() else POINT
    # DuckDB would read a padded " -999" as a number even if it stands for missing.
    is_safe = not any(map(str.isdigit, "".join(options.missing)))
    floats = [is_safe and plan[name] == Choice(plain) for name in names]
    try:
        for table, is_last in span.tables(floats, str(plain.value), size) if names else ():
            block = pa.RecordBatch.from_arrays([cells.combine_chunks() for cells in table.columns], names)
            if is_last and not options.expected.keeps_empty_rows:
                block = without_labelled_totals(block)
                report.dropped_totals = block.num_rows < table.num_rows
            block = _typed(block, file, plan, report)
            if not options.expected.keeps_empty_rows and all(cells.null_count for cells in block.columns):
                block = block.filter(reduce(pc.or_, map(pc.is_valid, block.columns)))
            report.add_numbers(block)
            yield block
    except DataError:
        if span.is_whole:
            raise
        report.failed = True


def _typed(
    block: pa.RecordBatch, file: CsvFile, plan: Mapping[str, Choice], report: Report
) -> pa.RecordBatch:
    arrays, usual = [], from_texts(file.options.missing_in(None))
    for name, values in zip(block.schema.names, block.columns, strict=True):
        if values.type == pa.string():
            is_special = name in file.options.expected.categories
            missing = from_texts(file.options.missing_in(name)) if is_special else usual
            values, findings = read_cells(values, plan[name], missing, file.name)
            if findings:
                report.findings[name] += findings
        arrays.append(values)
    return pa.RecordBatch.from_arrays(arrays, block.schema.names)


def open_files(entries: Sequence[Entry], options: CsvOptions) -> tuple[list[list[Span]], ColumnTypes]:
    """Return each file's spans, and the types that the first rows suggest. Like files are sniffed only once."""
    _check_names(entries)
    spans, sniffed = [], []
    dialects: dict[tuple[str, str], CsvOptions] = {}
    for entry in entries:
        sample, encoding, size = _sample(entry.location, options.encoding)
        if not sample.strip():
            spans.append([Span(CsvFile(entry, options))])
            continue
        start = encoding, "" if options.header is False else sample.lstrip().partition("\n")[0]
        with entry.location.reading("CSV"):
            # Titles may be alike in their first line only.
            if is_new := start not in dialects or bool(dialects[start].skip_rows):
                dialects[start] = sniff(sample, entry.location.name, replace(options, encoding=encoding))
            spans.append(blocks.spans_of(file := CsvFile.of(entry, dialects[start], sample), size))
        sniffed += [file] if is_new else []
    types = ColumnTypes([first.file for first, *_ in spans], options)
    for file in {file.header: file for file in reversed(sniffed)}.values():
        while not types.confirm(_first_findings(file, types.plan), saw_all_rows=False):
            pass
        types.layout(file)  # A bad header fails before any work.
    return spans, types


def _first_findings(file: CsvFile, plan: Mapping[str, Choice]) -> Mapping[str, Findings]:
    list(islice(read_span(Span(file), plan, report := Report(), SAMPLE_BYTES), 1))
    return report.findings


def _sample(location: Location, encoding: str | None) -> tuple[str, str, int | None]:
    """Return the file's first whole rows, its encoding, and its size if it has more."""
    with blocks.opened(location) as stream:
        data = stream.read(SAMPLE_BYTES)
        encoding = encoding or ("utf-16" if data.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8")
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")
        except UnicodeError:
            raise blocks.wrong_encoding(location.name, encoding) from None
        if len(data) < SAMPLE_BYTES:
            return text + "\n", encoding, None
        size = location.filesystem.size(location.path)
    # A line that ends inside quotes ends no row.
    ends = [line.end() for line in re.finditer(r"\r\n|\n|\r(?!$)", text)]
    whole = (end for end in reversed(ends) if text.count('"', 0, end) % 2 == 0)
    return text[: next(whole, ends[-1] if ends else None)], encoding, size


def _recognises(location: Location, names: frozenset[str] | None) -> bool:
    name = location.base_name
    if names is not None or name.endswith(".parquet") or _NAME.search(name):
        return names is None and not name.endswith(".parquet")
    # Hive's files have no extension, and one more request for each would be slow.
    return bool(location.is_local or re.search(r"\.[a-z]+$", name)) and _holds_text(location)


def _check_names(entries: Sequence[Entry]) -> None:
    """Refuse text under other names, because it may be notes or JSON."""
    for location in (entry.location for entry in entries):
        if not (_NAME.search(location.base_name) or _VAGUE_NAME.search(location.base_name)):
            raise DataError(
                f"Cannot read {location.name} as Parquet: it is text. A CSV file's name must end in .csv."
            )


def _holds_text(location: Location) -> bool:
    with suppress(DataError), blocks.opened(location) as stream:
        return re.fullmatch(rb"(?!PAR[1E])[^\0]+", stream.read(64)) is not None
    return False


def _refuse(entries: Sequence[Entry]) -> list[Part]:
    _check_names(entries)
    raise DataError(
        f"{entries[0].location.name} is a CSV file, and cannot be read as one table with other formats."
    )


FORMAT = StoredFormat(_recognises, _refuse)
