"""Telling a last row of column totals, which is never learnt from."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

_LABEL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_LEAST_ROWS, _LEAST_NON_ZEROS, _MOST_COLUMNS = 9, 4, 64


def ends_in_label(block: pa.RecordBatch) -> bool:
    """Return whether the last row starts with a word such as "Total" that no row above it has."""
    cells = next((cells for cells in block.columns if len(cells) > 2 and cells[-1].is_valid), None)
    if cells is None or cells.type != pa.string() or not _LABEL.fullmatch(cells[-1].as_py()):
        return False
    return not pc.is_in(cells[:-1], cells[-1:]).true_count


@dataclass
class Sums:
    """The sums of a table's last columns, how many of their numbers are not zero, and their last row."""

    sums: Counter[str] = field(default_factory=Counter)
    non_zeros: Counter[str] = field(default_factory=Counter)
    last: dict[str, float] = field(default_factory=dict)

    def add_block(self, columns: Mapping[str, pa.Array]) -> None:
        for name, values in list(columns.items())[-_MOST_COLUMNS:]:
            if values and values.type in (pa.int64(), pa.float64()):
                self.sums[name] += pc.sum(values).as_py() or 0
                for part in (values[:_LEAST_ROWS], values[_LEAST_ROWS:]):  # The first rows mostly suffice.
                    if self.non_zeros[name] < _LEAST_NON_ZEROS:
                        self.non_zeros[name] += part.cast(pa.bool_()).true_count
                self.last[name] = values[-1].as_py() or 0


def ends_in_sums(spans: Sequence[Sums], rows: int) -> bool:
    """Return whether at least half of the last row's numbers are the sums of those above."""
    numbers = {name: value for name, value in spans[-1].last.items() if value and math.isfinite(value)}
    totals = [
        value
        for name, value in numbers.items()
        if math.isclose(2 * value, sum(span.sums[name] for span in spans), rel_tol=1e-6)
        and sum(span.non_zeros[name] for span in spans) >= _LEAST_NON_ZEROS
    ]
    # A few rows, or small whole numbers, can add up by chance.
    is_telling = rows >= _LEAST_ROWS and any(abs(value) > 9 or value % 1 for value in totals)
    return is_telling and 2 * len(totals) >= len(numbers)
