"""Where a CSV file's table starts and what separates its cells, as DuckDB's sniffer finds them."""

import csv
import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from dboost.errors import DataError
from dboost.storage.sources.core.pieces import Entry
from dboost.storage.sources.csv.database import RefusedError, call_on_text
from dboost.storage.sources.csv.options import CsvOptions, setting


@dataclass(frozen=True)
class CsvFile:
    """One file, with options that the sniffer has completed."""

    entry: Entry
    options: CsvOptions
    header: tuple[str, ...] = ()
    lines_above_rows: int = 0
    cell_bytes: int = 1
    """A typical cell has this size in the file. Once parsed, a short one takes as much memory as a long one."""

    @classmethod
    def of(cls, entry: Entry, options: CsvOptions, sample: str) -> "CsvFile":
        """Read the header from the first lines. DuckDB would make up names for empty and repeated cells."""
        skipped = options.skip_rows or 0
        rows = split_rows("".join(io.StringIO(sample, newline="").readlines()[skipped:]), options)
        found: list[str] = next((row for row in rows if not is_blank(row)), [])
        if options.names and len(options.names) != len(found):
            raise DataError(
                f"csv_options gives {len(options.names)} names, but {entry.location.name} has {len(found)} columns."
            )
        numbered = (f"x{index}" for index in range(len(found)))
        names = tuple(options.names or (map(str.strip, found) if options.header else numbered))
        if len(set(named := [name for name in names if name])) < len(named):
            twice = next(name for name in named if named.count(name) > 1)
            raise DataError(f"Two columns of {entry.location.name} are named {twice!r}. Rename one.")
        cell_bytes = len(sample) // (1 + sample.count(options.delimiter or ",") + sample.count("\n"))
        return cls(
            entry, options, names, skipped + (rows.line_num if options.header else 0), max(1, cell_bytes)
        )

    @property
    def name(self) -> str:
        return self.entry.location.name

    @property
    def columns(self) -> list[str]:
        return [name or f"Unnamed: {index}" for index, name in enumerate(self.header)]


def split_rows(text: str, options: CsvOptions) -> Any:
    """Return Python's reader, which is slow but forgiving, and counts lines."""
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=options.delimiter or ",",
        escapechar=options.escape,
        skipinitialspace=options.delimiter != " ",
    )


def is_blank(row: list[str]) -> bool:
    return len(row) < 2 and not "".join(row).strip()


def sniff(sample: str, name: str, options: CsvOptions) -> CsvOptions:
    """Complete the options from the first lines of a file."""
    sample = re.sub(r"(?m)^ +$", "", re.sub(r"\r\n?", "\n", sample))
    found = _ask(sample, options)
    if not found or len(found["Columns"]) == 1 or (found["SkipRows"] and not found["HasHeader"]):
        # A ragged row or decimal commas mislead the sniffer, so the first line alone gives the delimiter.
        first = "".join(sample.split("\n", options.skip_rows or 0)[-1].lstrip("\n").partition("\n")[:2])
        line = _ask(first, replace(options, skip_rows=0))
        if line and len(line["Columns"]) > 1:
            hinted = replace(options, delimiter=line["Delimiter"], skip_rows=options.skip_rows or 0)
            found = _ask(sample, hinted, ignore_errors=True) or {**line, "SkipRows": hinted.skip_rows}
    if not found:
        raise DataError(
            f"The first lines of {name} form no table. Mend its quotes and rows of other lengths, or set "
            "delimiter and skip_rows in csv_options."
        )
    completed = replace(
        options,
        delimiter=options.delimiter or (found["Delimiter"] if len(found["Columns"]) > 1 else ","),
        escape=options.escape or ("\\" if found["Escape"] == "\\" else None),
        skip_rows=found["SkipRows"],
        header=found["HasHeader"],
    )
    if options.skip_rows is None and completed.header and (lines := _padded_title_lines(sample, completed)):
        return sniff(sample, name, replace(options, skip_rows=lines))
    if not completed.header and options.header is None:
        raise DataError(
            f"{name} seems to have no header{', or rows of different lengths' if completed.skip_rows else ''}. "
            f"Name its columns with {setting(names=['a', 'b'])}, or number them with {setting(header=False)}. "
            f"If its first row is the header, pass {setting(header=True)}."
        )
    if completed.skip_rows and not completed.header and options.skip_rows is None:
        raise DataError(
            f"The first {completed.skip_rows} lines of {name} have fewer cells than the next. "
            f"If they are a title, pass {setting(skip_rows=completed.skip_rows)}."
        )
    return completed


def _ask(sample: str, options: CsvOptions, **more: bool) -> dict[str, Any]:
    given = {"delim": options.delimiter, "skip": options.skip_rows, "header": options.header}
    with suppress(RefusedError):
        found = call_on_text("sniff_csv", sample.encode(), nullstr=options.null_texts, **given, **more)
        return dict(found.to_pylist()[0])
    return {}


def _padded_title_lines(sample: str, options: CsvOptions) -> int:
    """Count the lines above the header if a spreadsheet has padded them to the table's width with empty cells."""
    lines = sample.split("\n")[options.skip_rows :]
    rows: list[list[str]] = list(
        takewhile(lambda row: not any(row[1:]), (next(split_rows(x, options), []) for x in lines))
    )
    is_title = any(len(row) > 1 for row in rows) and len(rows) < len(lines)
    return (options.skip_rows or 0) + len(rows) if is_title else 0
