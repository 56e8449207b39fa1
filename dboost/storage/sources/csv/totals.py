"""Telling a last row of column totals, which is never learnt from."""

import math
import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

_LABEL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_LEAST_ROWS = 8
LEAST_NON_ZEROS = 4
"""A column needs this many numbers other than zero, its last included, or that may add up by chance."""


def without_labelled_totals(block: pa.RecordBatch) -> pa.RecordBatch:
    """Drop the last row with any cells if it starts with a word such as "Total" that no row above it has."""
    for row in range(block.num_rows - 1, 1, -1):
        if cells := next((cells for cells in block.columns if cells[row].is_valid), None):
            is_label = _LABEL.fullmatch(str(cells[row].as_py()))
            return block[:row] if is_label and not pc.is_in(cells[:row], cells[row:]).true_count else block
    return block


def adds_up(
    last: Mapping[str, float], sums: Mapping[str, float], non_zeros: Mapping[str, int], rows: int
) -> bool:
    """Return whether at least half of the last row's numbers are the sums of those above. `sums` include them."""
    numbers = {name: value for name, value in last.items() if value and math.isfinite(value)}
    totals = [
        value
        for name, value in numbers.items()
        if non_zeros[name] >= LEAST_NON_ZEROS and math.isclose(2 * value, sums[name], rel_tol=1e-6)
    ]
    # A few rows, or small whole numbers, can add up by chance.
    is_telling = rows > _LEAST_ROWS and any(abs(value) > 9 or value % 1 for value in totals)
    return is_telling and 2 * len(totals) >= len(numbers)
