"""The ways in which a column that Arrow leaves as text may spell numbers or dates, narrowest first."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dboost.storage.sources.core.buffers import from_texts
from dboost.storage.sources.csv.database import database
from dboost.storage.sources.csv.options import USUAL_MISSING

# People write these in place of a number or a date. Among text they are text.
_MARKS = "? - -- \u2013 \u2014 . .. * \\N None none missing Missing unknown Unknown #DIV/0! #VALUE!"
PLACEHOLDERS = [*_MARKS.split(), *USUAL_MISSING]
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FLOAT = r"[-+]?((\d+[M]?\d*|[M]\d+)(e[-+]?\d+)?|inf|infinity|nan)"
_SPACE, _GROUPING = "[ \u00a0\u202f]?", " \u00a0\u202f'\u2019"
_DAY, _CLOCK = r"\d{4}-\d\d-\d\d", r"[ T]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?"
_MONTH, _YEAR = r"(0?[1-9]|1[0-2])", r"(-\d{4}|[/.](\d\d)?\d\d)"
_NAMED = rf"\d\d?[-/ ]{MONTH_NAME}[-/ ](\d\d)?\d\d|{MONTH_NAME} \d\d?,? \d{{4}}"


@dataclass(frozen=True)
class Spelling:
    type: pa.DataType
    pattern: str
    """Each cell matches this, in any letter case. Both Python and Arrow must understand it."""
    sql: str | None = None
    """This gives the value of a `cell`. Standard spellings need none, because a strict cast reads them."""
    setting: tuple[str, str] | None = None
    """The spelling holds only where this key of `csv_options` has this value."""

    def read(self, cells: pa.Array) -> pa.Array:
        """Return the values of cells that match. An impossible one raises an error that quotes it."""
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), self.type)
        if self.sql is None:
            return cells.cast(self.type)
        coded = cells.dictionary_encode()
        with database().cursor() as cursor:
            rows = cursor.from_arrow(pa.Table.from_arrays([coded.dictionary], ["cell"]).__arrow_c_stream__())
            values = pa.RecordBatchReader.from_stream(rows.project(self.sql)).read_all()[0].combine_chunks()
        if values.null_count:
            raise pa.ArrowInvalid(f"Cannot read '{coded.dictionary.filter(values.is_null())[0]}'")
        return values.cast(self.type).take(coded.indices)


def _amounts(unit: str) -> Iterator[Spelling]:
    """Yield the spellings of numbers with a unit, thousands separators or an accountant's minus."""
    for mark, separator in (("", ""), (".", ","), (",", ".")):
        digits = rf"([1-9]\d{{0,2}}([{separator}{_GROUPING}]\d{{3}})+|\d+)"
        digits = rf"({digits}([{mark}]\d+)?|[{mark}]\d+)" if mark else digits
        amount = f"([{unit}]{_SPACE}-?{digits}|{digits}{_SPACE}[{unit}]|0)" if unit else digits
        size = f"replace(regexp_replace(cell, '[^0-9{mark}]', '', 'g'), ',', '.')::DOUBLE"
        sql = f"{size} * if(regexp_matches(cell, '[-\u2212(]'), -1, 1)"
        pattern = f"[-+\u2212]?{amount}|[(]{amount}[)]|{amount}-"
        yield Spelling(pa.float64(), pattern, sql, ("decimal", mark) if mark else None)


def _dates(pattern: str, formats: list[str], order: str | None = None) -> Iterator[Spelling]:
    """Yield a spelling of dates, and then the same with a time of day."""
    slashed = r"trim(regexp_replace(cell, '^(\w+)[-./ ](\w+),?[-./ ](\d+)[ T]?', '\1/\2/\3 '))"
    clocks = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
    sql = f"try_strptime({slashed}, {[day + clock for clock in clocks for day in formats]})"
    timed = rf"({pattern})([ T]\d\d?:\d\d(:\d\d(\.\d{{1,6}})?)?( [ap]m)?)?"
    yield Spelling(pa.date32(), pattern, sql, ("date_order", order) if order else None)
    yield Spelling(pa.timestamp("us"), timed, sql, ("date_order", order) if order else None)


EMPTY = Spelling(pa.null(), "")
INTEGERS = Spelling(pa.int64(), r"-?\d+"), Spelling(pa.uint64(), r"\d+")
POINT = Spelling(pa.float64(), _FLOAT.replace("M", "."), None, ("decimal", "."))
COMMA = Spelling(pa.float64(), _FLOAT.replace("M", ","), "replace(cell, ',', '.')::DOUBLE", ("decimal", ","))
BOOLEAN = Spelling(pa.bool_(), "true|false|0|1")
SPELLINGS = (
    EMPTY,
    *INTEGERS,
    POINT,
    COMMA,
    BOOLEAN,
    Spelling(pa.date32(), _DAY),
    *(Spelling(pa.timestamp(unit), f"{_DAY}({_CLOCK})?") for unit in ("us", "ns")),
    *(Spelling(pa.timestamp(unit, "UTC"), rf"{_DAY}{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)") for unit in ("us", "ns")),
    Spelling(pa.timestamp("us", "UTC"), f"{_DAY}{_CLOCK} UTC", "try_cast(cell[:-5] AS TIMESTAMP)"),
    Spelling(pa.time64("ns"), r"[012]?\d:\d\d(:[\d.]+)?", "try_cast('1970-01-01 ' || cell AS TIMESTAMP_NS)"),
    *(spelling for unit in ("", *"%$€£¥₹") for spelling in _amounts(unit)),
    *_dates(rf"\d{{4}}[-/.]{_MONTH}[-/.]\d\d?", ["%Y/%m/%d"]),
    *_dates(rf"\d\d?[-/.]{_MONTH}{_YEAR}", ["%d/%m/%y", "%d/%m/%Y"], "dmy"),
    *_dates(rf"{_MONTH}[-/.]\d\d?{_YEAR}", ["%m/%d/%y", "%m/%d/%Y"], "mdy"),
    *_dates(_NAMED, ["%d/%b/%y", "%d/%b/%Y", "%d/%B/%y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y"]),
)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^({pattern})$")


def contains(data: bytes, pattern: str) -> bool:
    """Search with Arrow, which is faster than Python and lets other threads run."""
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)]
    return bool(pc.match_substring_regex(pa.Array.from_buffers(pa.binary(), 1, buffers), pattern).true_count)


def without(cells: pa.Array, texts: list[str]) -> pa.Array:
    found = pc.is_in(cells, from_texts(texts))
    return pc.if_else(found, pa.nulls(len(cells), cells.type), cells) if found.true_count else cells
