"""What the cells of a CSV column spell, and the one type that all of them have.

Arrow infers a type from a file's first block alone. Here the counts of all blocks and files are added up.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dboost.storage.sources.core.buffers import from_texts
from dboost.storage.sources.csv.options import CsvOptions


class Spelling(Enum):
    EMPTY = auto()
    WHOLE = auto()
    UNSIGNED = auto()
    POINT = auto()
    COMMA = auto()
    BOOLEAN = auto()
    DATE = auto()
    INSTANT = auto()
    ZONED = auto()
    NANOSECONDS = auto()
    ZONED_NANOSECONDS = auto()
    TIME = auto()
    CODE = auto()
    """A code is digits with a leading zero, such as 007."""
    TEXT = auto()


TYPES = {
    Spelling.EMPTY: pa.null(),
    Spelling.WHOLE: pa.int64(),
    Spelling.UNSIGNED: pa.uint64(),
    Spelling.POINT: pa.float64(),
    Spelling.COMMA: pa.float64(),
    Spelling.BOOLEAN: pa.bool_(),
    Spelling.DATE: pa.date32(),
    Spelling.INSTANT: pa.timestamp("us"),
    Spelling.ZONED: pa.timestamp("us", "UTC"),
    Spelling.NANOSECONDS: pa.timestamp("ns"),
    Spelling.ZONED_NANOSECONDS: pa.timestamp("ns", "UTC"),
    Spelling.TIME: pa.time64("ns"),
    Spelling.CODE: pa.string(),
    Spelling.TEXT: pa.string(),
}
_INTEGERS = {Spelling.WHOLE, Spelling.UNSIGNED}
_ALSO_HOLDS = {
    Spelling.CODE: _INTEGERS,
    Spelling.POINT: {*_INTEGERS, Spelling.CODE},
    Spelling.COMMA: {*_INTEGERS, Spelling.CODE},
    Spelling.UNSIGNED: {Spelling.WHOLE},
    Spelling.INSTANT: {Spelling.DATE},
    Spelling.NANOSECONDS: {Spelling.DATE, Spelling.INSTANT},
    Spelling.ZONED_NANOSECONDS: {Spelling.ZONED},
}
# These match what a person takes for a number, a date or a time, whether or not it parses.
_NUMBER = r"[-+\x{2212}('\p{Sc}\pZ]*[\d.,'\x{2019}\pZ]*\d[.,]?(e[-+]?\d+)?[-)%\p{Sc}\pZ]*"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(\d{{1,4}}[-/. ](\d\d?|{_MONTH})[-/. ]|{_MONTH} \d\d?,? )\d{{1,4}}([ T].*)?|\d\d?:\d\d[\d:. apm]*"
_QUANTITY = rf"(?i)^({_NUMBER}|{_DATE})$"
# People write these in place of a number. However many there are, they do not make its column text.
_PLACEHOLDERS = "? - -- \u2013 \u2014 . .. * \\N None none missing Missing unknown Unknown #DIV/0! #VALUE!"
_PROBE_ROWS = 16


@dataclass(frozen=True)
class CellCounts:
    """Counts the kinds of cell in some rows of one column."""

    spellings: frozenset[Spelling] = frozenset()
    cells: int = 0
    quantities: int = 0
    example: tuple[int, str, str] = (-1, "", "")
    """This is the cell that errors quote, as (priority, text, file). The highest priority is kept."""
    fits_plan: bool = True
    placeholders: int = 0

    def __add__(self, other: "CellCounts") -> "CellCounts":
        return CellCounts(
            self.spellings | other.spellings,
            self.cells + other.cells,
            self.quantities + other.quantities,
            max(self.example, other.example, key=lambda example: example[0]),
            self.fits_plan and other.fits_plan,
            self.placeholders + other.placeholders,
        )

    @property
    def spelling(self) -> Spelling:
        holders = (s for s in self.spellings if self.spellings <= {s, *_ALSO_HOLDS.get(s, ())})
        return next(holders, Spelling.TEXT if self.spellings else Spelling.EMPTY)

    @property
    def is_spoilt(self) -> bool:
        """Whether the column parses only as text, although most of its cells look like numbers or dates."""
        return self.spelling is Spelling.TEXT and 2 * self.quantities > self.cells - self.placeholders


class CellParser:
    """Parses the columns of one file, a block at a time."""

    def __init__(self, file: str, options: CsvOptions, missing: Sequence[str]) -> None:
        self._file, self._options, self._missing = file, options, from_texts(missing)
        marks = options.decimal or (".," if options.delimiter == ";" else ".")
        barred = {Spelling.POINT: "." not in marks, Spelling.COMMA: "," not in marks}
        self._candidates = [spelling for spelling in list(Spelling)[1:-2] if not barred.get(spelling)]

    def parse(self, name: str, cells: pa.Array, planned: Spelling) -> tuple[pa.Array, CellCounts]:
        """Return the values in the planned type, and their counts. If any does not fit, all are null."""
        if self._options.is_text(name):
            return self._trim(cells), CellCounts(frozenset({Spelling.TEXT}))
        if planned is Spelling.POINT and (numbers := _parse(cells, planned)):  # This is a fast path.
            count = len(cells) - cells.null_count
            return numbers, CellCounts(frozenset({planned}), count, count, (0, "", self._file))
        spelling, values = self._spell(cells) if planned is not Spelling.TEXT else (planned, cells)
        if spelling is Spelling.TEXT:
            spelling, values = self._spell(cells := self._trim(cells))
        tally = self._tally(cells, spelling)
        if spelling is not planned and (values := _parse(cells, planned)) is None:
            return pa.nulls(len(cells), TYPES[planned]), replace(tally, fits_plan=False)
        return values, tally

    def _trim(self, cells: pa.Array) -> pa.Array:
        cells = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.is_in(cells, self._missing), pa.nulls(len(cells), cells.type), cells)

    def _spell(self, cells: pa.Array) -> tuple[Spelling, pa.Array]:
        if cells.null_count == len(cells):
            return Spelling.EMPTY, pa.nulls(len(cells))
        # A cast that fails costs more than one that works, so a few cells go first.
        probe = (cells.drop_null() if cells.null_count else cells)[:_PROBE_ROWS]
        for spelling in self._candidates:
            if _parse(probe, spelling) and (values := _parse(cells, spelling)):
                is_code = spelling in _INTEGERS and _has_leading_zero(cells)
                return (Spelling.CODE, cells) if is_code else (spelling, values)
        return Spelling.TEXT, cells

    def _tally(self, cells: pa.Array, spelling: Spelling) -> CellCounts:
        if spelling is Spelling.EMPTY:
            return CellCounts()
        count = len(cells) - cells.null_count
        if spelling is not Spelling.TEXT:
            is_plain = spelling in _INTEGERS
            example = (0, "", "") if is_plain else (1, _first(cells), self._file)
            return CellCounts(
                frozenset({spelling}), count, 0 if spelling is Spelling.BOOLEAN else count, example
            )
        is_quantity = pc.match_substring_regex(cells, _QUANTITY)
        example = 2, self._culprit(cells.drop_null()), self._file
        placeholders = pc.is_in(cells, from_texts(_PLACEHOLDERS.split())).true_count
        return CellCounts(
            frozenset({spelling}), count, is_quantity.true_count, example, placeholders=placeholders
        )

    def _culprit(self, cells: pa.Array) -> str:
        """Return the first cell that cannot have the same type as those above it."""
        parsed, failed = 0, len(cells)
        while failed - parsed > 1:
            middle = min((parsed + failed) // 2, 2 * parsed + 1)
            if self._spell(cells[:middle])[0] is Spelling.TEXT:
                failed = middle
            else:
                parsed = middle
        return str(cells[parsed].as_py())


def _first(cells: pa.Array) -> str:
    return str(next(cell for cell in cells if cell.is_valid).as_py())


def _with_points(cells: pa.Array) -> pa.Array:
    # A point among decimal commas marks thousands or is a mistake, so it must not parse.
    return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")


def _as_instants(cells: pa.Array) -> pa.Array:
    return pc.utf8_replace_slice(cells, 0, 0, "1970-01-01 ").cast(pa.timestamp("ns"))


_PREPARE: dict[Spelling, Callable[[pa.Array], pa.Array]] = {
    Spelling.COMMA: _with_points,
    Spelling.TIME: _as_instants,
}


def _parse(cells: pa.Array, spelling: Spelling) -> pa.Array | None:
    if spelling is Spelling.EMPTY:
        return None
    with suppress(pa.ArrowInvalid):
        return (_PREPARE[spelling](cells) if spelling in _PREPARE else cells).cast(TYPES[spelling])
    return None


def _has_leading_zero(cells: pa.Array) -> bool:
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    starts = bounds[:-1][np.diff(bounds) > 1]
    return bool((np.frombuffer(data, np.uint8)[starts] == ord("0")).any())
