"""The columns of CSV files, given what all their cells hold."""

import logging
import re
from collections.abc import Mapping

from dboost.errors import DataError
from dboost.storage.sources.core.flat_schema import PANDAS_INDEX, FlatSchema, LeafColumn
from dboost.storage.sources.csv.cells import TYPES, CellCounts, Spelling
from dboost.storage.sources.csv.options import setting
from dboost.storage.sources.csv.reader import CountsByColumn, CsvFile
from dboost.training.protocol.source import Column

logger = logging.getLogger("dboost")


def plan_of(tallies: CountsByColumn) -> dict[str, Spelling]:
    return {name: tally.spelling for name, tally in tallies.items()}


def confirms(tallies: CountsByColumn, plan: Mapping[str, Spelling]) -> bool:
    """Return whether the planned types were right for every column that can be read."""
    return all(
        tally.is_spoilt or tally.spelling is plan.get(name, Spelling.EMPTY) for name, tally in tallies.items()
    )


def warn_of_codes(tallies: CountsByColumn) -> None:
    if codes := [name for name, tally in tallies.items() if tally.spelling is Spelling.CODE]:
        logger.warning("Columns with leading zeros are read as text: %s.", ", ".join(map(repr, codes)))


def layout_of(file: CsvFile, tallies: CountsByColumn) -> FlatSchema:
    has_commas = any(tally.spelling is Spelling.COMMA for tally in tallies.values())
    leaves = []
    for index, name in enumerate(file.columns):
        tally = tallies.get(name, CellCounts())
        left_out, unreadable = _why_left_out(file, index, tally), _why_unreadable(name, tally, has_commas)
        leaves.append(LeafColumn(Column(name, TYPES[tally.spelling], None, left_out, unreadable), (name,)))
    return FlatSchema.of(leaves, file.name)


def _why_left_out(file: CsvFile, index: int, tally: CellCounts) -> str | None:
    if name := file.header[index]:
        # pandas gives this name to an index that it has saved and read back.
        return PANDAS_INDEX if re.fullmatch(r"Unnamed: 0(\.\d+)?", name) else None
    if not tally.cells:
        return "it has no name and no values"
    if any(file.header) and not any(file.header[:index]):
        return PANDAS_INDEX
    raise DataError(
        f"Column {index + 1} of {file.name} has no name. If a title or empty rows stand above the header, "
        f"give the number of those lines, as in {setting(skip_rows=2)}."
    )


def _why_unreadable(name: str, tally: CellCounts, has_commas: bool) -> str | None:
    _, value, file = tally.example
    if has_commas and tally.spelling is Spelling.POINT:
        return (
            f"it has points in {file} while other columns have decimal commas. Save it with one decimal mark"
        )
    if not tally.is_spoilt:
        return None if tally.fits_plan else f"not all its values fit {TYPES[tally.spelling]}"
    mark = f"{setting(decimal=',')} if that is a decimal comma, " if "," in value else ""
    return (
        f"it looks like numbers or dates, but holds {value!r} in {file}. Write plain numbers and ISO dates, "
        f"or pass {mark}{setting(missing=[value])} if that means missing, "
        f"or {setting(text=[name])} for categories"
    )
