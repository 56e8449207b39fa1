"""The one type of each column. It is Arrow's where all blocks agree, and else the first spelling that fits."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.sources.core.flat_schema import PANDAS_INDEX, FlatSchema, LeafColumn
from dboost.storage.sources.csv.cells import Findings
from dboost.storage.sources.csv.dialect import CsvFile
from dboost.storage.sources.csv.options import CsvOptions, setting
from dboost.storage.sources.csv.reader import Report
from dboost.storage.sources.csv.spellings import BOOLEAN, COMMA, EMPTY, INTEGERS, POINT, SPELLINGS, Spelling
from dboost.training.protocol.source import Column

logger = logging.getLogger("dboost")


class ColumnTypes:
    """What the reports say together. They are final once every span has read the columns in `texts` as text."""

    def __init__(self, reports: Iterable[tuple[CsvFile, Report]], options: CsvOptions) -> None:
        self._options, self._has_semicolons = options, False
        self._found, self._types = defaultdict[str, Findings](Findings), dict[str, pa.DataType]()
        marks = dict[str, str | None]()  # Arrow has read these columns of floats with these decimal marks.
        for file, report in reports:
            self._has_semicolons |= file.options.delimiter == ";"
            for name, findings in report.findings.items():
                self._found[name] += findings
            for schema in report.schemas:
                for name, found in zip(schema.names, schema.types, strict=True):
                    self._types[name] = _common_type(self._types.get(name, found), found)
                    marks |= {name: file.decimal} if pa.types.is_float64(found) else {}
        self.texts = {name for name, found in self._types.items() if pa.types.is_string(found)}
        candidates = {name: self._candidates(name) for name in self._found}
        settled = {spellings[0].setting for spellings in candidates.values() if len(spellings) == 1}
        if self._has_semicolons and COMMA.setting in settled:
            # What Arrow took for decimal points may then mark thousands.
            self.texts |= {name for name, mark in marks.items() if mark == "."}
        settled |= {("decimal", mark) for mark in marks.values() if mark}
        self.readings = {name: self._choose(name, found, settled) for name, found in candidates.items()}
        """A column of text has no spelling here, and an ambiguous one has two."""

    def layout(self, file: CsvFile) -> FlatSchema:
        leaves = []
        for index, name in enumerate(file.columns):
            spellings = self.readings.get(name)
            kind = spellings[0].type if spellings else self._types.get(name, pa.null())
            flaw = None if spellings is None else self._flaw(name, spellings)
            column = Column(name, kind, None, _why_left_out(file, index, kind), flaw)
            leaves.append(LeafColumn(column, (name,)))
        return FlatSchema.of(leaves, file.name)

    def _candidates(self, name: str) -> list[Spelling]:
        """Return the first spelling that fits, and its rival if a setting would make it another."""
        found, family = self._found[name], self._options.expected.families.get(name)
        fitting = [
            x
            for x in (SPELLINGS[index] for index in sorted(found.fitting))
            if x.setting is None or getattr(self._options, x.setting[0]) in (None, x.setting[1])
        ]
        if not fitting:
            return []
        first = fitting[0]
        # Placeholders are categories if they stand alone, like a star on some rows, or beside true and false.
        are_categories = first in (EMPTY, BOOLEAN) and found.has_placeholders
        if family is None and (are_categories or (first in INTEGERS and found.kinds["padded"])):
            return []
        return [first, *[x for x in fitting if first.setting and x.setting not in (None, first.setting)][:1]]

    def _choose(self, name: str, spellings: list[Spelling], settled: set[Any]) -> list[Spelling]:
        """Where 1,234 or 01/02/2024 can be read in two ways, follow the table's other columns."""
        if POINT in spellings and not self._has_semicolons:
            return [POINT]
        if len(backed := [x for x in spellings if x.setting in settled]) == 1:
            # One column with points, such as of versions, is too little to make 1,201 a thousand times larger.
            is_doubtful = self._has_semicolons and COMMA in spellings and COMMA not in backed
            return spellings if is_doubtful else backed
        # With semicolons either mark is usual, and the training data may have had the other.
        may_guess = self._has_semicolons and name not in self._options.expected.families
        return [x for x in spellings if may_guess and x in (POINT, COMMA)] or spellings

    def _flaw(self, name: str, spellings: list[Spelling]) -> str | None:
        """Say why a column cannot be read. Numbers must never turn into categories unnoticed."""
        kinds, (_, culprit) = self._found[name].kinds, self._found[name].culprit
        if len(spellings) > 1:
            ways = " or ".join(setting(**dict([x.setting])) for x in spellings if x.setting)
            return f"it holds {culprit}, which can be read in two ways. Pass {ways}"
        digits = kinds["digits"] + kinds["padded"]
        if spellings or 2 * (digits + kinds["quantity"]) <= kinds.total():
            return None
        # A rare code, such as 10K, is more likely a misspelt number.
        least_codes = max(2, kinds.total() / 100, kinds["word"] + kinds["quantity"] + 1)
        if self._found[name].fitting or kinds["code"] >= least_codes:
            logger.warning("Column %r is read as text, because it has leading zeros or other codes.", name)
            return None
        return (
            f"it looks like numbers or dates, but holds {culprit}. Spell the whole column one way, "
            f'or pass {setting(text=[name])} for categories, or list that cell under "missing"'
        )


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second) or pa.types.is_null(first):
        return second if pa.types.is_null(first) else first
    return pa.float64() if {first, second} == {pa.int64(), pa.float64()} else pa.string()


def _why_left_out(file: CsvFile, index: int, kind: pa.DataType) -> str | None:
    if name := file.header[index]:
        # pandas gives this name to an index that it has saved and read back.
        return PANDAS_INDEX if re.fullmatch(r"Unnamed: 0(\.\d+)?", name) else None
    if pa.types.is_null(kind):
        return "it has no name and no values"
    if any(file.header) and not any(file.header[:index]):
        return PANDAS_INDEX
    raise DataError(
        f"Column {index + 1} of {file.name} has no name. If a title or empty rows stand above the header, "
        f"give the number of those lines, as in {setting(skip_rows=2)}."
    )
