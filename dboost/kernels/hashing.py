"""Hashes, from which every random choice is made, and hash tables of them.

A *key* is the uint64 hash of a value; 0 stands for a missing one. Model files store keys, so these
functions never change.
"""

from typing import Any

import numpy as np

from dboost.kernels.intrinsics import float_bits
from dboost.kernels.jit import Array, inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST, _SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_FRACTIONAL = np.uint64(0x5851F42D4C957F2D)


@inline
def mix(state: Any, value: Any) -> Any:
    """Return the number at position `value` of the SplitMix64 sequence that starts at `state`."""
    z = np.uint64(state) + (np.uint64(value) + np.uint64(1)) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@inline
def unit_interval(key: Any) -> Any:
    return np.int64(key >> np.uint64(11)) * 2.0**-53


@kernel
def mix_each(states: Array, values: Array) -> Array:
    """Apply `mix` to two uint64 vectors, element by element."""
    keys = np.empty(len(values), np.uint64)
    for i in range(len(values)):
        keys[i] = mix(states[i], values[i])
    return keys


@kernel
def draw_uniform(stream: np.uint64, first_row: int, draws: Array) -> Array:
    """Give each row a number in [0, 1) that depends on only the stream and its global row number."""
    for i in range(len(draws)):
        draws[i] = unit_interval(mix(stream, first_row + i))
    return draws


@kernel
def draw_rows(stream: np.uint64, first_row: int, share: float, weights: Array) -> Array:
    """Return the rows that have weight, and to which `draw_uniform` would give a number below `share`."""
    rows, count = np.empty(len(weights) + 1, np.int64), 0
    limit = np.uint64(np.ceil(min(share, 1.0) * 2.0**53))
    for row in range(len(weights)):
        rows[np.uint64(count)] = row
        count += mix(stream, first_row + row) >> np.uint64(11) < limit
    kept = 0
    for i in range(count):
        rows[kept] = rows[i]
        kept += weights[rows[i]] > 0
    return rows[:kept].copy()


@kernel
def draw_uniform_for(stream: np.uint64, names: Array, draws: Array) -> None:
    """Draw as `draw_uniform` does, for the int64 row numbers or group keys in `names`."""
    for i in range(len(draws)):
        draws[i] = unit_interval(mix(stream, names[i]))


@kernel
def integer_keys(values: Array, keys: Array) -> None:
    for i in range(len(values)):
        keys[i] = mix(_FIRST, values[i])


@inline
def _float_key(value: Any) -> Any:
    """A whole number gets the key of its integer, so that 7 and 7.0 are one category."""
    if abs(value) < 2.0**63 and np.int64(value) == value:
        return mix(_FIRST, np.int64(value))
    return mix(_FRACTIONAL, float_bits(value)) if value == value else np.uint64(0)


@kernel
def float_keys(values: Array, keys: Array) -> None:
    for i in range(len(values)):
        keys[i] = _float_key(values[i])


@inline
def number_key(value: Any) -> Any:
    """Hash a float64 faster than `float_keys` does, where it need not match any category."""
    return mix(_FRACTIONAL, float_bits(value + 0.0)) * np.uint64(value == value)


def numbers_from_keys(keys: Array) -> Array:
    """Return the floats that `number_key` hashed to these keys, by undoing each step of `mix`."""
    z = keys
    for shift, factor in ((31, _SECOND), (27, _FIRST)):
        z = (z ^ (z >> shift) ^ (z >> 2 * shift)) * np.uint64(pow(int(factor), -1, 2**64))
    z ^= (z >> 30) ^ (z >> 60)
    bits: Array = (z - _FRACTIONAL) * np.uint64(pow(int(_GOLDEN), -1, 2**64)) - np.uint64(1)
    return bits.view(np.float64)


@inline
def _text_key(data: Array, start: int, stop: int) -> Any:
    key = mix(_SECOND, stop - start)
    for word_start in range(start, stop, 8):
        word = np.uint64(0)
        for position in range(word_start, min(word_start + 8, stop)):
            word = (word << np.uint64(8)) | np.uint64(data[np.uint64(position)])
        key = mix(key, word)
    return key


@kernel
def text_keys(offsets: Array, data: Array, keys: Array) -> None:
    """Hash the strings of an Arrow array, given as int64 `offsets` into uint8 `data`, eight bytes at a time."""
    for i in range(len(keys)):
        keys[i] = _text_key(data, offsets[i], offsets[i + 1])


# The next four take and give single keys as int64, which is how Numba reads a Python integer.


@kernel
def one_text_key(data: Array) -> Any:
    return np.int64(_text_key(data, 0, len(data)))


@kernel
def one_integer_key(value: int) -> Any:
    return np.int64(mix(_FIRST, value))


@kernel
def one_float_key(value: float) -> Any:
    return np.int64(_float_key(value))


@kernel
def mix_one(state: int, key: int) -> Any:
    return np.int64(mix(state, key))


@kernel
def row_keys(cells: Array) -> Array:
    """Hash each row of uint8 bins of shape (rows, features), in equal groups that zeros fill up.

    The keys decide folds, so a checkpoint relies on them.
    """
    rows, features = cells.shape
    groups = 1 if features <= 32 else (features + 15) // 16
    width, keys = (features + groups - 1) // groups, np.zeros(rows, np.uint64)
    for row in range(rows):
        key = np.uint64(0)
        for start in range(0, groups * width, width):
            for feature in range(start, start + width):
                key = (key + np.uint64(cells[row, np.uint64(feature)] if feature < features else 0)) * _GOLDEN
            key = mix(key, 0)
        keys[row] = key
    return keys


@kernel
def checksum(keys: Array, first_row: int) -> int:
    """Sum the keys, weighted by row number and modulo 2 ** 64, to tell whether a column's rows have changed."""
    total = np.uint64(0)
    for i in range(len(keys)):
        total += keys[i] * np.uint64(2 * (first_row + i) + 1)
    return total  # type: ignore[return-value]


@inline
def position_of(table: Array, key: Any) -> Any:
    """Return where the table holds the key, or the empty place where it belongs. Its length is a power of two."""
    mask = np.uint64(len(table) - 1)
    position = key & mask
    while table[position] != key and table[position] != 0:
        position = (position + np.uint64(1)) & mask
    return position


@kernel
def insert_new_keys(table: Array, keys: Array, start: int, limit: np.uint64, rows: Array) -> tuple[int, int]:
    """Insert keys up to `limit` from row `start` on, until `rows` is full of the rows that brought a new one.

    Returns how many were new, and the first row not looked at.
    """
    found = 0
    for row in range(start, len(keys)):
        key = keys[np.uint64(row)]
        if key <= limit and key != 0:
            position = position_of(table, key)
            if table[position] == 0:
                if found == len(rows):
                    return found, row
                table[position] = key
                rows[found] = row
                found += 1
    return found, len(keys)


@kernel
def find_codes(table: Array, codes_at: Array, keys: Array, codes: Array) -> None:
    """Write what `codes_at` has at each key's position in `table`. An unknown key finds an empty position."""
    for i in range(len(keys)):
        codes[i] = codes_at[position_of(table, keys[i])]


@kernel
def find_one_code(table: Array, codes_at: Array, key: int) -> Any:
    return codes_at[position_of(table, np.uint64(key))]


@kernel
def number_by_appearance(keys: Array, firsts: Array, codes: Array) -> int:
    """Give equal keys equal codes, and write the first row of each code. Returns how many codes there are."""
    size, count = 2, 0
    while size < 2 * len(keys):
        size *= 2
    table, mask = np.zeros(size, np.uint32), np.uint64(size - 1)  # It holds each first row, plus 1.
    for row in range(len(keys)):
        position = keys[row] & mask
        while table[position] != 0 and keys[table[position] - 1] != keys[row]:
            position = (position + np.uint64(1)) & mask
        if table[position] == 0:
            table[position], firsts[count], codes[row] = row + 1, row, count
            count += 1
        codes[row] = codes[table[position] - 1]
    return count
