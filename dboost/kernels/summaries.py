"""Summarising a block of number columns: their checksums, their distinct values and a sample of their rows."""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.hashing import number_key, position_of
from dboost.kernels.jit import Array, inline, kernel

DISTINCT_KEPT = 1024
_RARELY_BELOW = np.uint64(2**60)  # Under such a limit, a branch that skips a key is well predicted.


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
def _keep_up_to(limit: Any, keys: Array, kept: Array) -> int:
    """Copy the keys from 1 to `limit` to the start of `kept`, and return their number."""
    count = 0
    for i in range(len(keys)):
        key = kept[np.uint64(count)] = keys[i]
        count += key - np.uint64(1) < limit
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
            limit = _lowest_limit(held[: _keep_up_to(limit, table, held)], limit)
            table.fill(0)
            for i in range(_keep_up_to(limit, held[:count], held)):
                table[position_of(table, held[i])] = held[i]
            count = DISTINCT_KEPT
    found.counts[column], found.limits[column] = count, limit


@inline
def _guess_limit(found: KeyTables, column: int, keys: Array) -> None:
    """Fill an empty table up to the limit that so many distinct keys would lead to.

    The guess leaves an eighth to spare. If enough keys lie below it, no higher one can matter, so it is kept.
    """
    limit = found.limits[column]
    found.limits[column] = limit // np.uint64(len(keys)) * np.uint64(DISTINCT_KEPT * 9 // 8)
    add_keys(found, column, keys)
    if found.counts[column] < DISTINCT_KEPT:
        found.limits[column] = limit


@inline
def _drop_known(table: Array, limit: Any, keys: Array) -> int:
    """Move the keys that may be new to the front, and count them. This has no branch to mispredict."""
    mask, size = np.uint64(len(table) - 1), np.uint64(0)
    for row in range(len(keys)):
        key = keys[size] = keys[row]
        is_elsewhere = (table[key & mask] != key) & (table[(key + np.uint64(1)) & mask] != key)
        size += np.uint64(is_elsewhere & (key - np.uint64(1) < limit))
    return np.int64(size)  # type: ignore[return-value]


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
        size = len(keys)
        if found.counts[columns[index]] == 0 and size > 2 * DISTINCT_KEPT:
            _guess_limit(found, columns[index], keys)
        if found.limits[columns[index]] > _RARELY_BELOW:
            size = _drop_known(found.tables[columns[index]], found.limits[columns[index]], keys)
        add_keys(found, columns[index], keys[:size])


@kernel
def summarise_entries(
    bounds: Array,
    rows: Array,
    values: Array,
    first_row: int,
    counted: Array,
    found: KeyTables,
    checksums: Array,
) -> None:
    """Do what `summarise_numbers` does, for a matrix in CSC form. `counted` marks the rows that have weight."""
    keys, zero, counted_rows = np.empty(len(counted) + 1, np.uint64), number_key(0.0), 0
    for row in range(len(counted)):
        counted_rows += counted[row]
    # The odd factors of a checksum add up to squares. Each entry then replaces one zero.
    of_zeros = zero * np.uint64(len(counted)) * np.uint64(2 * first_row + len(counted))
    for column in range(len(checksums)):
        total, size = of_zeros, 0
        for entry in range(bounds[column], bounds[column + 1]):
            keys[size] = number_key(values[entry])
            total += (keys[size] - zero) * np.uint64(2 * (first_row + rows[entry]) + 1)
            size += counted[rows[entry]]
        keys[size], checksums[column] = zero, total
        add_keys(found, column, keys[: size + (size < counted_rows)])
