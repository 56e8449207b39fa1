"""Summarising a block of number columns: their checksums, their distinct values and a sample of their rows."""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.hashing import number_key, position_of
from dboost.kernels.jit import Array, inline, kernel

DISTINCT_KEPT = 1024


class KeyTables(NamedTuple):
    """One hash table for each column. It holds every key up to the column's limit that has been added."""

    tables: Array  # uint64 of shape (columns, a power of two). A table is never more than half full.
    counts: Array
    limits: Array


@inline
def _lowest_limit(keys: Array, limit: Any) -> Any:
    """Bisect for a limit that exactly `DISTINCT_KEPT` of these distinct keys do not exceed."""
    low = np.uint64(0)
    while True:
        middle, count = limit - (limit - low) // np.uint64(2), 0
        for i in range(len(keys)):
            count += keys[i] <= middle
        if count == DISTINCT_KEPT:
            return middle
        low, limit = (middle, limit) if count < DISTINCT_KEPT else (low, middle - np.uint64(1))


@inline
def _take_keys(table: Array, limit: Any, keys: Array) -> int:
    """Empty a table, and put its keys up to `limit` into `keys`. Returns their number."""
    count = 0
    for i in range(len(table)):
        keys[count] = table[i]
        count += (table[i] != 0) & (table[i] <= limit)
        table[i] = 0
    return count


@kernel
def add_keys(found: KeyTables, column: int, keys: Array) -> None:
    """Add keys to a column's table, and forget its highest ones whenever it has twice as many as are kept."""
    table, count, limit = found.tables[column], found.counts[column], found.limits[column]
    for row in range(len(keys)):
        key = keys[row]
        if key > limit or key == 0:
            continue
        position = position_of(table, key)
        if table[position] != 0:
            continue
        table[position] = key
        count += 1
        if count == 2 * DISTINCT_KEPT:
            held = np.empty(count + 1, np.uint64)
            limit = _lowest_limit(held[: _take_keys(table, limit, held)], limit)
            for i in range(count):
                if held[i] <= limit:
                    table[position_of(table, held[i])] = held[i]
            count = DISTINCT_KEPT
    found.counts[column], found.limits[column] = count, limit


@kernel
def take_lowest_keys(found: KeyTables, kept: Array) -> None:
    """Move each column's `DISTINCT_KEPT` lowest keys to the start of its row of `kept`, in any order."""
    held = np.empty(2 * DISTINCT_KEPT + 1, np.uint64)
    for column in range(len(kept)):
        limit, count = found.limits[column], 0
        keys = held[: _take_keys(found.tables[column], limit, held)]
        if len(keys) > DISTINCT_KEPT:
            limit = _lowest_limit(keys, limit)
        for i in range(len(keys)):
            if keys[i] <= limit:
                kept[column, count] = keys[i]
                count += 1


@kernel
def add_key_rows(found: KeyTables, keys: Array) -> None:
    """Add each row of `keys` to the table of the column that has its number."""
    for column in range(len(keys)):
        add_keys(found, column, keys[column])


@kernel
def summarise_numbers(
    matrix: Array, columns: Array, first_row: int, weights: Array, found: KeyTables, checksums: Array
) -> None:
    """Add a (columns, rows) block to its columns' tables and checksums. Tables skip the rows of no weight."""
    keys = np.empty(matrix.shape[1], np.uint64)
    for index in range(len(columns)):
        values, total = matrix[index], np.uint64(0)
        for row in range(len(keys)):
            key = number_key(np.float64(values[row]))
            total += key * np.uint64(2 * (first_row + row) + 1)  # This is the sum that `checksum` takes.
            keys[row] = key * np.uint64(weights[row] > 0)
        checksums[columns[index]] += total
        add_keys(found, columns[index], keys)
