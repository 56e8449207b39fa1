"""Numbering the values of a category column, or the classes of a label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dboost.kernels.hashing import find_codes, find_one_code, insert_new_keys
from dboost.kernels.jit import Array

NO_LIMIT = np.uint64(2**64 - 1)
_FEW_KEYS = 2**12  # So few get a roomier table, which has fewer collisions and still fits in the cache.


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The keys, or hashes, of some distinct values. A value's code is the position of its key."""

    keys: Array
    values: tuple[Any, ...] | None = None
    """The values that the keys stand for are kept only if there are few."""

    def __len__(self) -> int:
        return len(self.keys)

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys, "values": self.values}

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        keys, positions = np.array(self.keys, np.uint64), np.empty(len(self), np.int32)
        table = np.zeros((8 if len(self) < _FEW_KEYS else 2) << len(self).bit_length(), np.uint64)
        insert_new_keys(table, keys, 0, NO_LIMIT, np.empty(len(self), np.int64))
        find_codes(table, np.arange(len(table), dtype=np.int32), keys, positions)
        codes = np.full(len(table), -1, np.int32)
        codes[positions] = np.arange(len(self))
        return table, codes

    def codes(self, keys: Array) -> Array:
        """Return each key's int32 code, or -1 for a missing or unknown key."""
        find_codes(*self._table, keys, codes := np.empty(len(keys), np.int32))
        return codes

    def code_of(self, key: int) -> int:
        """Return the code of one key, as `key_of` gives it."""
        code: int = find_one_code(*self._table, key)
        return code
