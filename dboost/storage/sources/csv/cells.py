"""Cleaning the columns that Arrow leaves as text, and finding the spellings that all their cells have."""

import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dboost.model.values import to_numpy
from dboost.storage.sources.csv.options import CsvOptions
from dboost.storage.sources.csv.spellings import MONTH_NAME, PLACEHOLDERS, SPELLINGS, matches, without

_NUMBER = r"[-+\x{2212}('\p{Sc}\pZ]*[\d.,'\x{2019}\pZ]*\d[.,]?(e[-+]?\d+)?[-)%\p{Sc}\pZ]*"
_DATE = rf"(\d{{1,4}}[-/. ](\d\d?|{MONTH_NAME})[-/. ]|{MONTH_NAME} \d\d?,? )\d{{1,4}}([ T].*)?"
# A cell is of the first kind that it matches. A quantity looks like a number, a date or a time.
_KINDS = {
    "word": r"(?-i)\D*|[A-Za-z][a-z]+\.? \d+|\d+ ?[a-z]+",
    "padded": r"0\d+",
    "digits": r"\d+",
    "address": r"\d+(\.\d+){3}",
    "quantity": rf"{_NUMBER}|{_DATE}|\d\d?:\d\d[\d:. apm]*",
    "code": r"(?s).*",
}


@dataclass(frozen=True)
class Findings:
    """What some cells say about their column."""

    fitting: frozenset[int] = frozenset(range(len(SPELLINGS)))
    """These are the positions of the spellings that every cell has."""
    kinds: Counter[str] = field(default_factory=Counter)
    has_placeholders: bool = False
    culprit: tuple[int, str] = (0, "")
    """This is how well a cell explains an error, and the cell with its file."""

    def __add__(self, other: "Findings") -> "Findings":
        marked = self.has_placeholders or other.has_placeholders
        culprit = max(self.culprit, other.culprit, key=lambda culprit: culprit[0])
        return Findings(self.fitting & other.fitting, self.kinds + other.kinds, marked, culprit)


def clean(cells: pa.Array, name: str, options: CsvOptions) -> pa.Array:
    """Drop the spaces around cells, and mark the missing ones."""
    return without(pc.utf8_trim_whitespace(cells.cast(pa.string())), options.missing_in(name))


def quantities(cells: pa.Array) -> pa.Array:
    """Prepare clean cells to be read as numbers or dates."""
    cells = without(cells, PLACEHOLDERS)
    is_wide = pc.string_is_ascii(cells).false_count and matches(cells, r"[\x{FF01}-\x{FF19}]+")
    return pc.if_else(is_wide, pc.utf8_normalize(cells, "NFKC"), cells) if is_wide else cells


def study(cells: pa.Array, file: str) -> tuple[Findings, pa.Array]:
    """Return what clean cells say, and their values in the first spelling that fits, if any does."""
    present = quantities(cells)
    marked, left, kinds = present.null_count > cells.null_count, present.drop_null(), Counter[str]()
    if not left:
        return Findings(has_placeholders=marked), cells
    first = left[0].as_py()
    tried = [i for i, x in enumerate(SPELLINGS) if re.fullmatch(x.pattern, first, re.IGNORECASE | re.ASCII)]
    distinct = left.unique() if tried else left
    # The cell that ends the longest run of one spelling is the one to blame.
    runs = {i: to_numpy(matches(distinct, SPELLINGS[i].pattern)).cumprod().sum() for i in tried}
    fitting = [index for index in tried if runs[index] == len(distinct)]
    culprit = first if fitting else distinct[int(max(runs.values(), default=0))].as_py()
    while fitting:
        try:
            cells = SPELLINGS[fitting[0]].read(present)
            break
        except pa.ArrowInvalid as error:  # A cell such as 2024-02-30 matches, but has no value.
            culprit, fitting = "".join(re.findall("'(.*)'", str(error))), fitting[1:]
    for kind, pattern in _KINDS.items():
        if left and (is_kind := matches(left, pattern)).true_count:
            kinds[kind], left = is_kind.true_count, left.filter(pc.invert(is_kind))
    rank = 1 + (not fitting) + (not fitting or not kinds["digits"])
    return Findings(frozenset(fitting), kinds, marked, (rank, f"{culprit[:80]!r} in {file}")), cells
