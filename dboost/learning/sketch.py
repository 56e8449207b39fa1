"""What is kept of a column in order to bin it. Nothing here depends on how the rows were cut or ordered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.kernels.hashing import insert_new_keys, numbers_from_keys
from dboost.kernels.jit import Array
from dboost.kernels.summaries import DISTINCT_KEPT, KeyTables
from dboost.model.values import python_values, take
from dboost.model.vocabulary import NO_LIMIT, Vocabulary


@dataclass(frozen=True)
class Distinct:
    """The `DISTINCT_KEPT` distinct values that have the lowest keys: all of them, while they are fewer."""

    keys: Array
    values: Array
    """The values. If they are objects, they are None unless the set is `complete`."""

    @classmethod
    def among(cls, keys: list[Array], values: list[Array]) -> "Distinct":
        all_keys = np.concatenate(keys)
        order = np.argsort(all_keys)  # Several times as fast as `np.unique`'s stable sort.
        ascending, is_first = all_keys[order], np.ones(len(order), bool)
        is_first[1:] = ascending[1:] != ascending[:-1]
        first = order[is_first][:DISTINCT_KEPT]
        kept = np.concatenate(values)[first]
        if kept.dtype == object and len(first) == DISTINCT_KEPT:
            kept[:] = None
        return cls(all_keys[first], kept)

    def __add__(self, other: "Distinct") -> "Distinct":
        return Distinct.among([self.keys, other.keys], [self.values, other.values])

    @property
    def complete(self) -> bool:
        return len(self.keys) < DISTINCT_KEPT

    @property
    def count(self) -> int:
        """The number of distinct values. It is exact if the set is `complete`, and else within about 3%."""
        return len(self.keys) if self.complete else round((DISTINCT_KEPT - 1) * 2**64 / int(self.keys[-1]))

    def vocabulary(self) -> Vocabulary:
        """The values of a complete set, in ascending order."""
        values: list[Any] = self.values.tolist()
        order = sorted(range(len(values)), key=values.__getitem__)
        return Vocabulary(self.keys[order], tuple(values[i] for i in order))


class DistinctFinder:
    """Builds a `Distinct` from one batch after another."""

    def __init__(self, dtype: type) -> None:
        self._keys: list[Array] = [np.empty(0, np.uint64)]
        self._values: list[Array] = [np.empty(0, dtype)]
        self._seen = np.zeros(4 * DISTINCT_KEPT, np.uint64)
        self._room, self._limit = 2 * DISTINCT_KEPT, NO_LIMIT

    def add(self, keys: Array, values: Array | pa.Array) -> None:
        start = 0
        while start < len(keys):
            rows = np.empty(self._room, np.int64)
            found, start = insert_new_keys(self._seen, keys, start, self._limit, rows)
            if found:
                self._keys.append(keys[rows[:found]])
                self._values.append(self._pick(values, rows[:found]))
                self._room -= found
            if self._room == 0:
                self._forget_highest()

    def result(self) -> Distinct:
        return Distinct.among(self._keys, self._values)

    def _pick(self, values: Array | pa.Array, rows: Array) -> Array:
        if isinstance(values, np.ndarray):
            return values[rows]
        picked = np.empty(len(rows), object)
        if self._room - len(rows) > DISTINCT_KEPT and self._limit == NO_LIMIT:
            picked[:] = python_values(take(values, rows))
        return picked

    def _forget_highest(self) -> None:
        kept = self.result()
        self._keys, self._values = [kept.keys], [kept.values]
        self._room, self._limit = DISTINCT_KEPT, kept.keys[-1]
        self._seen[:] = 0
        insert_new_keys(self._seen, kept.keys, 0, NO_LIMIT, np.empty(DISTINCT_KEPT, np.int64))


def empty_key_tables(columns: int, rows: int) -> KeyTables:
    """Make the tables that find the distinct values of some number columns, among at most this many rows.

    Tables for no rows ignore every key.
    """
    size, limit = min(4 * DISTINCT_KEPT, 2 << rows.bit_length()), NO_LIMIT if rows else np.uint64(0)
    return KeyTables(
        np.zeros((columns, size), np.uint64), np.zeros(columns, np.int64), np.full(columns, limit)
    )


@dataclass(frozen=True)
class DistinctNumbers:
    """What a `Distinct` holds, for many number columns at once. A number can be recovered from its key."""

    keys: Array
    """Each column has a row, with its keys in ascending order and then zeros."""

    @classmethod
    def among(cls, keys: Array) -> "DistinctNumbers":
        """Keep each row's lowest keys. Rows may have zeros, but no other key twice. `keys` is overwritten."""
        keys -= np.uint64(1)  # Zero wraps round, and so is sorted last.
        keys.sort()
        lowest = keys[:, :DISTINCT_KEPT] + np.uint64(1)
        return cls(lowest[:, : np.count_nonzero(lowest.any(axis=0))].copy())

    def __add__(self, other: "DistinctNumbers") -> "DistinctNumbers":
        keys = np.sort(np.concatenate([self.keys, other.keys], axis=1))
        keys[:, 1:][keys[:, 1:] == keys[:, :-1]] = 0
        return DistinctNumbers.among(keys)

    @classmethod
    def stacked(cls, parts: Sequence["DistinctNumbers"]) -> "DistinctNumbers":
        """Join those of different columns."""
        width = max(part.keys.shape[1] for part in parts)
        return cls(np.concatenate([np.pad(x.keys, ((0, 0), (0, width - x.keys.shape[1]))) for x in parts]))

    def values(self, columns: slice = slice(None)) -> Array:
        """Return each column's values and then NaN. They are all that it has, if fewer than `DISTINCT_KEPT`."""
        keys = self.keys[columns]
        return np.where(keys == 0, np.nan, numbers_from_keys(keys))


def sample_size(features: int) -> int:
    """How many rows, on average, the quantiles of a table this wide come from."""
    return min(100_000, max(2**14, 2**22 // features))
