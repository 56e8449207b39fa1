"""Where a CSV file's table starts and what separates its cells, as DuckDB's sniffer finds them."""

import codecs
import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from dboost.errors import DataError
from dboost.storage.sources.core.pieces import Entry
from dboost.storage.sources.csv.database import database
from dboost.storage.sources.csv.files import opened
from dboost.storage.sources.csv.options import CsvOptions, setting

BLANK = " `"
"""A line of only these is blank, like the end of a Markdown fence."""
_SAMPLE_BYTES, _TITLE_BYTES, _SAMPLE_LINES = 2**18, 2**15, 100
# A spreadsheet pads its title with empty cells, so the sniffer takes that for the header.
_PADDED_TITLE = re.compile(r"(?:[^,;\t\n]*[,;\t]+\n)+(?=.*[,;\t][^,;\t\n])")


@dataclass(frozen=True, eq=False)
class CsvFile:
    """One file, with options that the sniffer has completed."""

    entry: Entry
    options: CsvOptions
    header: tuple[str, ...] = ()
    lines_above_rows: int = 0
    decimal: str | None = None
    """Arrow reads numbers with this mark. None means that the first rows leave it open."""
    size: int | None = None
    """This is known only if the file is longer than the sample, and has line feeds at which to cut it."""

    @property
    def name(self) -> str:
        return self.entry.location.name

    @property
    def columns(self) -> list[str]:
        return [name or f"Unnamed: {index}" for index, name in enumerate(self.header)]


def open_file(entry: Entry, options: CsvOptions, dialects: dict[str, CsvOptions]) -> CsvFile:
    """Describe a file by its first lines. `dialects` collects what is sniffed, for files that start alike."""
    location = entry.location
    with opened(location) as stream:
        data = stream.read(_SAMPLE_BYTES)
        is_long = len(data) == _SAMPLE_BYTES
        size = location.filesystem.size(location.path) if is_long and b"\n" in data else None
        encoding = options.encoding or ("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8")
        text = codecs.getincrementaldecoder(encoding)().decode(data).removeprefix("\ufeff")
        sample = _first_rows(text if is_long else text + "\n", options.skip_rows or 0)
        if not sample.strip():
            return CsvFile(entry, options)
        start = encoding + ("" if options.header is False else sample.lstrip().partition("\n")[0])
        # A file with a title is always sniffed, because titles may be alike in their first line only.
        if start not in dialects or dialects[start].skip_rows:
            dialects[start] = _sniff(sample, location.name, replace(options, encoding=encoding))
        header, lines = _header(sample, location.name, options := dialects[start])
    return CsvFile(entry, options, header, lines, options.decimal or _decimal(sample, options), size)


def _first_rows(text: str, skipped: int) -> str:
    """Return whole rows with plain line ends. They are few, unless a later one may show an escape."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")[:-1] or [text]
    lines = lines if '\\"' in text else lines[: skipped + _SAMPLE_LINES + text.count("\n", 0, _TITLE_BYTES)]
    quotes = accumulate(line.count('"') for line in lines)
    last = max((index for index, count in enumerate(quotes) if count % 2 == 0), default=len(lines))
    return "".join(line + "\n" if line.strip(BLANK) else "\n" for line in lines[: last + 1])


def _sniff(sample: str, name: str, options: CsvOptions) -> CsvOptions:
    if options.skip_rows is None and options.header is None and (title := _PADDED_TITLE.match(sample)):
        options = replace(options, skip_rows=title[0].count("\n"))
    known = {"delim": options.delimiter, "skip": options.skip_rows, "header": options.header}
    given: dict[str, object] = {key: value for key, value in known.items() if value is not None}
    arguments = "".join(f", {key} = ${key}" for key in [*given, "nullstr", "ignore_errors"])
    query = f"""SELECT Delimiter, Escape, SkipRows, HasHeader, len(Columns)
        FROM sniff_csv($path, quote = '"', comment = ''{arguments})"""
    with TemporaryDirectory(prefix="dboost-") as folder, database().cursor() as cursor:
        (path := Path(folder, "sample.csv")).write_bytes(sample.encode())
        given |= {"path": str(path), "nullstr": options.missing_in()}
        # Only the strict sniffer finds a title, and only the lenient one copes with a ragged row.
        for is_lenient in (False, True):
            found = cursor.execute(query, {**given, "ignore_errors": is_lenient}).fetchone()
            delimiter, escape, skip_rows, header, width = found
            if width > 1 and (header or not skip_rows):
                break
    if not header and options.header is None:
        raise DataError(
            f"{name} seems to have no header. Name its columns with {setting(names=['a', 'b'])}, or number "
            f"them with {setting(header=False)}. If its first row is the header, pass {setting(header=True)}."
        )
    delimiter = options.delimiter or (delimiter if width > 1 else ",")
    # A second quote is the standard escape, which Arrow knows without being told.
    escape = (options.escape or ("\\" if escape == "\\" else "")).strip('"')
    return replace(options, delimiter=delimiter, escape=escape, skip_rows=skip_rows, header=header)


def _header(sample: str, name: str, options: CsvOptions) -> tuple[tuple[str, ...], int]:
    """Return the names, which DuckDB would make up if empty or repeated, and the lines above the first row."""
    skipped = options.skip_rows or 0
    lines = io.StringIO(sample).readlines()[skipped:]
    rows = csv.reader(lines, delimiter=options.delimiter or ",", escapechar=options.escape or None)
    found: list[str] = next(filter(None, rows), [])
    if options.names and len(options.names) != len(found):
        raise DataError(f"csv_options gives {len(options.names)} names, but {name} has {len(found)} columns.")
    numbered = (f"x{index}" for index in range(len(found)))
    names = tuple(options.names or (map(str.strip, found) if options.header else numbered))
    if twice := [text for text, count in Counter(names).items() if text and count > 1]:
        raise DataError(f"Two columns of {name} are named {twice[0]!r}. Rename one.")
    return names, skipped + (rows.line_num if options.header else 0)


def _decimal(sample: str, options: CsvOptions) -> str | None:
    """Find the decimal mark, which between semicolons may be either. One before three digits proves nothing."""
    if options.delimiter != ";":
        return "."
    marks = set(re.findall(r'[;\n"] *-?\d+([.,])(?:\d\d?|\d{4,})(?= *[;\n"])', sample))
    return marks.pop() if len(marks) == 1 else None
