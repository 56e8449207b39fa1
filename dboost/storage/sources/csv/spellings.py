"""The ways in which a column may spell its values, from the narrowest to the widest.

DuckDB's own typing cannot stand in for this table. It looks at a sample, rounds a later 1.5 to an integer, allows
one order of day and month a file, and takes 8.9% for text.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from dboost.storage.sources.csv.database import literal


@dataclass(frozen=True)
class Spelling:
    name: str
    type: pa.DataType
    pattern: str
    """Each cell matches this, in any letter case. Python, Arrow and DuckDB must all understand it."""
    sql: str | None = None
    """This gives the value of a `cell`. Standard spellings need none, because a strict cast reads them."""
    option: str | None = None
    value: str | None = None
    """The spelling holds only where that key of `csv_options` has this value."""


_FLOAT = r"[-+]?((\d+[M]?\d*|[M]\d+)(e[-+]?\d+)?|inf|infinity|nan)"
_SPACES, _APOSTROPHES = " \u00a0\u202f", "'\u2019"
_DAY = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[ T]\d\d(:\d\d(:\d\d(\.\d{1,9})?)?)?"
_ZONE = r"(Z|[-+]\d\d(:?\d\d)?)"
_MONTH, _YEAR = r"(0?[1-9]|1[0-2])", r"(-\d{4}|[/.](\d\d)?\d\d)"
MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"

EMPTY = Spelling("empty", pa.null(), "")
CODE = Spelling("code", pa.string(), r"-?\d+", "cell")
POINT = Spelling("point", pa.float64(), _FLOAT.replace("M", "."), None, "decimal", ".")
COMMA = Spelling(
    "comma", pa.float64(), _FLOAT.replace("M", ","), "replace(cell, ',', '.')::DOUBLE", "decimal", ","
)
TEXT = Spelling("text", pa.string(), r"[\s\S]*")


def _amounts(unit: str) -> Iterator[Spelling]:
    """Yield the spellings of numbers with a unit, thousands separators or an accountant's minus."""
    for mark, separator in (("", ""), (".", ","), (",", ".")):
        digits = rf"([1-9]\d{{0,2}}([{separator}{_SPACES}{_APOSTROPHES}]\d{{3}})+|\d+)"
        digits = rf"({digits}([{mark}]\d+)?|[{mark}]\d+)" if mark else digits
        sign = f"([{_SPACES}]?[{unit}][{_SPACES}]?)" if unit else "()"
        amount = digits + sign if unit == "%" else f"({sign}-?{digits}|{digits}{sign}?)"
        size = f"replace(regexp_replace(cell, '[^0-9{mark}]', '', 'g'), ',', '.')::DOUBLE"
        sql = f"{size} * if(regexp_matches(cell, '[-\u2212(]'), -1, 1)"
        pattern = f"[-+\u2212]?{amount}|[(]{amount}[)]|{amount}-"
        yield Spelling(f"amount {unit}{mark}", pa.float64(), pattern, sql, "decimal" if mark else None, mark)


def _dates(name: str, pattern: str, formats: list[str], option: str | None = None) -> Iterator[Spelling]:
    """Yield a spelling of dates, and then the same with a time of day."""
    slashed = r"trim(regexp_replace(cell, '^(\w+)[-./ ](\w+),?[-./ ](\d+)[ T]?', '\1/\2/\3 '))"
    clocks = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
    sql = f"try_strptime({slashed}, {literal([day + clock for clock in clocks for day in formats])})"
    timed = rf"({pattern})([ T]\d\d?:\d\d(:\d\d(\.\d{{1,6}})?)?( [ap]m)?)?"
    yield Spelling(name, pa.date32(), pattern, sql, option, name)
    yield Spelling(f"{name} time", pa.timestamp("us"), timed, sql, option, name)


SPELLINGS = (
    EMPTY,
    Spelling("integer", pa.int64(), r"-\d+|0|[1-9]\d*"),
    Spelling("unsigned", pa.uint64(), r"0|[1-9]\d*"),
    CODE,
    POINT,
    COMMA,
    Spelling("boolean", pa.bool_(), "true|false|0|1"),
    Spelling("date", pa.date32(), _DAY),
    *(Spelling(unit, pa.timestamp(unit), f"{_DAY}({_CLOCK})?") for unit in ("us", "ns")),
    *(Spelling(f"zoned {unit}", pa.timestamp(unit, "UTC"), _DAY + _CLOCK + _ZONE) for unit in ("us", "ns")),
    Spelling("utc", pa.timestamp("us", "UTC"), f"{_DAY}{_CLOCK} UTC", "try_cast(cell[:-5] AS TIMESTAMP)"),
    Spelling(
        "time",
        pa.time64("ns"),
        r"([01]?\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?",
        "try_cast('1970-01-01 ' || cell AS TIMESTAMP_NS)",
    ),
    *(spelling for unit in ("", *"%$€£¥₹") for spelling in _amounts(unit)),
    *_dates("ymd", rf"\d{{4}}[-/.]{_MONTH}[-/.]\d\d?", ["%Y/%m/%d"]),
    *_dates("dmy", rf"\d\d?[-/.]{_MONTH}{_YEAR}", ["%d/%m/%y", "%d/%m/%Y"], "date_order"),
    *_dates("mdy", rf"{_MONTH}[-/.]\d\d?{_YEAR}", ["%m/%d/%y", "%m/%d/%Y"], "date_order"),
    *_dates(
        "month name",
        rf"\d\d?[-/ ]{MONTH_NAME}[-/ ](\d\d)?\d\d|{MONTH_NAME} \d\d?,? \d{{4}}",
        ["%d/%b/%y", "%d/%b/%Y", "%d/%B/%y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y"],
    ),
    TEXT,
)
