"""The one type of each column. It is the first spelling that no cell in any file rules out."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dboost.errors import DataError
from dboost.model.values import Family
from dboost.storage.sources.core.flat_schema import PANDAS_INDEX, FlatSchema, LeafColumn
from dboost.storage.sources.csv.cells import Choice, Findings
from dboost.storage.sources.csv.dialect import CsvFile
from dboost.storage.sources.csv.options import CsvOptions, setting
from dboost.storage.sources.csv.spellings import CODE, COMMA, EMPTY, POINT, SPELLINGS, TEXT, Spelling
from dboost.training.protocol.source import Column

logger = logging.getLogger("dboost")

_LEAST_OPEN_ENDED_CELLS = 10
_LEAST_CODES, _LEAST_CODE_SHARE = 2, 0.01


class ColumnTypes:
    """Holds the plan by which cells are read, and widens it until all of them fit."""

    def __init__(self, files: Sequence[CsvFile], options: CsvOptions) -> None:
        self._options = options
        self._usual = [POINT, COMMA] if any(file.options.delimiter == ";" for file in files) else [POINT]
        self._known = {name: Findings() for file in files for name in file.columns}
        self.plan = self._choose()

    def confirm(self, found: Mapping[str, Findings], saw_all_rows: bool) -> bool:
        """Take in what reading by the plan has found. Return whether the plan's spellings still stand."""
        for name, known in self._known.items():
            latest = found.get(name, Findings())
            self._known[name] = known = replace(latest + known, kinds=latest.kinds)
            is_free = name not in self._options.expected.families
            if saw_all_rows and is_free and known.has_placeholders and not known.ruled_out:
                # Placeholders alone, such as a star on some rows, are categories.
                self._known[name] = replace(known, ruled_out=frozenset(x.name for x in SPELLINGS[:-1]))
        before, self.plan = self.plan, self._choose()
        return all(before[name].spelling == choice.spelling for name, choice in self.plan.items())

    def layout(self, file: CsvFile) -> FlatSchema:
        leaves = []
        for index, name in enumerate(file.columns):
            spelling = self.plan[name].spelling
            left_out = _why_left_out(file, index, spelling)
            leaves.append(LeafColumn(Column(name, spelling.type, None, left_out, self._flaw(name)), (name,)))
        return FlatSchema.of(leaves, file.name)

    def warn_of_codes(self) -> None:
        padded = [name for name, choice in self.plan.items() if choice.spelling == CODE]
        mixed = [name for name in self.plan if self._is_mostly_numbers(name) and not self._flaw(name)]
        for names, reason in ((padded, "with leading zeros"), (mixed, "of digits and other codes")):
            if names:
                logger.warning("Columns %s are read as text: %s.", reason, ", ".join(map(repr, names)))

    def _candidates(self, name: str) -> list[Spelling]:
        """Return the first spelling that is left, and its rival if a setting would make it another."""
        if self._options.is_text(name):
            return [TEXT]
        known = self._known[name]
        is_code = known.has_leading_zeros and self._options.expected.families.get(name) is not Family.NUMBER
        first, *others = (
            x
            for x in SPELLINGS
            if x.name not in known.ruled_out
            and (is_code or x is not CODE)
            and (x.option is None or getattr(self._options, x.option) in (None, x.value))
        )
        return [
            first,
            *[x for x in others if x.option and x.option == first.option and x.value != first.value][:1],
        ]

    def _choose(self) -> dict[str, Choice]:
        """Where 1,234 or 01/02/2024 can be read in two ways, follow the table's other columns."""
        candidates = {name: self._candidates(name) for name in self._known}
        settled = {(x.option, x.value) for x, *rival in candidates.values() if not rival}
        usual = {(x.option, x.value) for x, *_ in candidates.values() if x in self._usual}
        plan = {}
        for name, spellings in candidates.items():
            backed = [x for x in spellings if (x.option, x.value) in settled]
            # With semicolons either mark is usual, and the training data may have had the other.
            is_in_doubt = COMMA in self._usual and name in self._options.expected.families
            if len(backed) != 1 and not is_in_doubt:
                backed = [x for x in backed or spellings if (x.option, x.value) in usual]
            plan[name] = Choice(*(backed if len(backed) == 1 else spellings))
        return plan

    def _is_mostly_numbers(self, name: str) -> bool:
        kinds = self._known[name].kinds
        return not self._options.is_text(name) and 2 * (kinds["word"] + kinds["code"]) < kinds.total()

    def _flaw(self, name: str) -> str | None:
        """Say why a column cannot be read. Numbers must never turn into categories unnoticed."""
        (spelling, rival), known = self.plan[name], self._known[name]
        if rival:
            ways = " or ".join(setting(**{str(x.option): x.value}) for x in (spelling, rival))
            return f"it holds {known.culprit}, which can be read in two ways. Pass {ways}"
        kinds = known.kinds
        # A rare code, such as 10K, is more likely a misspelt number.
        least_codes = max(
            _LEAST_CODES, kinds.total() * _LEAST_CODE_SHARE, kinds["word"] + kinds["quantity"] + 1
        )
        are_codes = kinds["code"] >= least_codes
        # These are a few levels, such as 1, 2 and "3 or more".
        are_levels = not kinds["digits"] + kinds["quantity"] and kinds["word"] >= _LEAST_OPEN_ENDED_CELLS
        if not self._is_mostly_numbers(name) or are_codes or are_levels:
            return None
        return (
            f"it looks like numbers or dates, but holds {known.culprit}. Spell the whole column one way, "
            f'or pass {setting(text=[name])} for categories, or list that cell under "missing"'
        )


def _why_left_out(file: CsvFile, index: int, spelling: Spelling) -> str | None:
    if name := file.header[index]:
        # pandas gives this name to an index that it has saved and read back.
        return PANDAS_INDEX if re.fullmatch(r"Unnamed: 0(\.\d+)?", name) else None
    if spelling == EMPTY:
        return "it has no name and no values"
    if any(file.header) and not any(file.header[:index]):
        return PANDAS_INDEX
    raise DataError(
        f"Column {index + 1} of {file.name} has no name. If a title or empty rows stand above the header, "
        f"give the number of those lines, as in {setting(skip_rows=2)}."
    )
