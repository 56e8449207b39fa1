"""Reading one block's cells of a column in the planned spelling, and noting the cells that speak against it."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dboost.storage.sources.core.buffers import from_texts
from dboost.storage.sources.csv.database import evaluate, literal
from dboost.storage.sources.csv.options import USUAL_MISSING
from dboost.storage.sources.csv.spellings import EMPTY, MONTH_NAME, SPELLINGS, TEXT, Spelling

# People write these in place of a number or a date. Among text they are text.
_MARKS = "? - -- \u2013 \u2014 . .. * \\N None none missing Missing unknown Unknown #DIV/0! #VALUE!"
_PLACEHOLDERS = from_texts([*_MARKS.split(), *USUAL_MISSING])
_NUMBER = r"[-+\x{2212}('\p{Sc}\pZ]*[\d.,'\x{2019}\pZ]*\d[.,]?(e[-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = rf"(\d{{1,4}}[-/. ](\d\d?|{MONTH_NAME})[-/. ]|{MONTH_NAME} \d\d?,? )\d{{1,4}}([ T].*)?"
_QUANTITY = rf"{_NUMBER}|{_DATE}|\d\d?:\d\d[\d:. apm]*"
# A cell of a text column is of the first kind that it matches. A quantity looks like a number, a date or a time.
_KINDS = (
    ("digit", r"\d"),
    ("digits", r"\d+"),
    ("code", r"\d+(\.\d+){3}"),
    ("quantity", _QUANTITY),
    ("word", r"(?-i)\pL\p{Ll}+\.? \d+|\d+ ?\p{Ll}+|\D*"),
    ("code", r".*\pL.*"),
    ("word", TEXT.pattern),
)
_CELLS_TO_STUDY = 16


class Choice(NamedTuple):
    spelling: Spelling
    rival: Spelling | None = None
    """This reads the cells as other values, and no cell has yet ruled it out."""


@dataclass(frozen=True)
class Findings:
    """What some cells say about their column."""

    ruled_out: frozenset[str] = frozenset()
    has_leading_zeros: bool = False
    has_placeholders: bool = False
    kinds: Counter[str] = field(default_factory=Counter)
    """Cells are counted by kind only if they are read as text."""
    culprit: str = ""
    """Errors quote this cell and its file."""

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.ruled_out | other.ruled_out,
            self.has_leading_zeros or other.has_leading_zeros,
            self.has_placeholders or other.has_placeholders,
            self.kinds + other.kinds,
            self.culprit or other.culprit,
        )


def read_cells(
    cells: pa.Array, choice: Choice, missing: pa.Array, file: str
) -> tuple[pa.Array, Findings | None]:
    """Return the values, which are all null if any cell does not fit, and whatever there is to note."""
    spelling, rival = choice
    if spelling.sql is None and spelling != TEXT and (values := _cast(cells, spelling)) is not None:
        return values, None
    cells = _without(pc.utf8_trim_whitespace(cells), missing)
    present = _without(cells, _PLACEHOLDERS)
    if spelling == TEXT:
        return cells, _count_kinds(present, file)
    findings = Findings(has_placeholders=present.null_count > cells.null_count)
    values = _evaluate(present, spelling) if spelling.sql else _cast(present, spelling)
    if values is None or values.null_count > present.null_count:
        unread = present if values is None else present.filter(values.is_null())
        odd = _unmatched(present, spelling) or unread.drop_null()
        return pa.nulls(len(cells), spelling.type), findings + _study(odd, spelling, file)
    if rival and (odd := _unmatched(present, rival)):
        findings += _study(odd, rival, file)
    return values, findings


def _without(cells: pa.Array, texts: pa.Array) -> pa.Array:
    found = pc.is_in(cells, texts)
    return pc.if_else(found, pa.nulls(len(cells), cells.type), cells) if found.true_count else cells


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"(?i)^({pattern})$")


def _unmatched(cells: pa.Array, spelling: Spelling) -> pa.Array:
    return cells.filter(pc.invert(_matches(cells, spelling.pattern)))


def _cast(cells: pa.Array, spelling: Spelling) -> pa.Array | None:
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), spelling.type)
    if cells.type == spelling.type:  # DuckDB has read them as floats.
        return cells
    if spelling != EMPTY and not (pa.types.is_integer(spelling.type) and _has_leading_zero(cells)):
        with suppress(pa.ArrowInvalid):
            return cells.cast(spelling.type)
    return None


def _has_leading_zero(cells: pa.Array) -> bool:
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    starts = bounds[:-1][np.diff(bounds) > 1]
    return bool((np.frombuffer(data, np.uint8)[starts] == ord("0")).any())


def _evaluate(cells: pa.Array, spelling: Spelling) -> pa.Array:
    coded = cells.dictionary_encode()
    sql = f"CASE WHEN regexp_full_match(cell, {literal(spelling.pattern)}, 'i') THEN {spelling.sql} END"
    return evaluate(sql, coded.dictionary).cast(spelling.type).take(coded.indices)


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.ASCII)


def _study(cells: pa.Array, failed: Spelling, file: str) -> Findings:
    """Rule out the spelling that failed on these cells, and all others that the first of them do not match."""
    texts = cells[:_CELLS_TO_STUDY].to_pylist()
    left, culprit = [spelling for spelling in SPELLINGS if spelling != failed], texts[0]
    for text in dict.fromkeys(texts):
        fitting = [x for x in left if _regex(x.pattern).fullmatch(text)]
        left, culprit = fitting, text if len(fitting) < len(left) else culprit
    return Findings(
        frozenset(x.name for x in SPELLINGS) - {x.name for x in left},
        has_leading_zeros=any(re.fullmatch(r"0[0-9]+", text) for text in texts),
        culprit=f"{culprit!r} in {file}",
    )


def _count_kinds(cells: pa.Array, file: str) -> Findings:
    left, kinds, culprit = cells.drop_null(), Counter[str](), ""
    if left and not _matches(left, _QUANTITY).true_count:  # This is a fast path for ordinary text.
        first = left[0].as_py()[:80]
        kinds["code" if re.search("[0-9]", first) else "word"] = len(left)
        return Findings(kinds=kinds, culprit=f"{first!r} in {file}")
    for kind, pattern in _KINDS:
        if left and (is_kind := _matches(left, pattern)).true_count:
            found, left = left.filter(is_kind), left.filter(pc.invert(is_kind))
            kinds[kind] += len(found)
            if kind in ("word", "code"):
                culprit = culprit or f"{found[0].as_py()[:80]!r} in {file}"
    return Findings(kinds=kinds, culprit=culprit)
