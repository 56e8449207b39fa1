"""Finding the values that the keys of categories stand for. Pages hold only keys, so this reads the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.learning.merging import merge
from dboost.learning.scratch import Scratch
from dboost.model.encodings import combine_keys
from dboost.model.values import Family, family_of, keys_of, python_values, take
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.partition import TRAIN, NumberedBatches, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.worker.shard import Shard


class Wanted(NamedTuple):
    """The combined keys of some categories of a column, or of a pair of columns."""

    columns: tuple[str, ...]
    vocabulary: Vocabulary


@dataclass(frozen=True)
class Examples:
    """Rows that have some of the wanted categories, with the codes of those."""

    codes: list[Array]
    rows: list[pa.RecordBatch]

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(self.codes + other.codes, self.rows + other.rows)

    def distinct(self) -> "Examples":
        """Keep one row for each code, in the order of the codes."""
        codes, firsts = np.unique(np.concatenate(self.codes), return_index=True)
        return Examples([codes], [take(pa.concat_batches(self.rows), firsts)])


@dataclass(frozen=True)
class Named:
    """Distinct examples. Merging drops repeats, so a reply does not grow with the number of workers."""

    examples: Examples

    def __add__(self, other: "Named") -> "Named":
        return Named((self.examples + other.examples).distinct())

    def values(self, wanted: Wanted) -> list[list[Any]] | None:
        """Return each column's values by code, or None if some category was not found."""
        (rows,) = self.examples.rows
        if len(rows) < len(wanted.vocabulary):
            return None
        return [
            list(map(_canonical, python_values(rows[name]), rows[name].is_valid().to_pylist()))
            for name in wanted.columns
        ]


def _canonical(value: Any, is_valid: bool) -> Any:
    """Give values that share a key one spelling, whichever row a shard has met first."""
    if not is_valid or value != value:
        return None
    return value + 0.0 if isinstance(value, float) else value


@dataclass(frozen=True)
class NameCategories(Request[dict[int, Named]], replay=not_replayed, premerge=True):
    """Reads the source until it has met every wanted category. Replies by position in `wanted`."""

    wanted: Sequence[Wanted]

    def answer(self, shard: Shard) -> dict[int, Named] | None:
        # All threads share these flags. Code -1 takes the last, and is never wanted.
        flags = {i: np.arange(len(x.vocabulary) + 1) < len(x.vocabulary) for i, x in enumerate(self.wanted)}

        def work(partition: Partition, batches: NumberedBatches, scratch: Scratch) -> dict[int, Examples]:
            found = dict[int, Examples]()
            for _, batch in batches:
                if not (unfinished := {index: own for index, own in flags.items() if own.any()}):
                    break
                found = merge(found, self._examples_in(batch, unfinished))
            return found

        columns = list(dict.fromkeys(name for x in self.wanted for name in x.columns))
        found = shard.scan(shard.parts_of(TRAIN), columns, work) or {}
        return {index: Named(examples.distinct()) for index, examples in found.items()}

    def _examples_in(self, batch: pa.RecordBatch, flags: dict[int, Array]) -> dict[int, Examples]:
        keys, found = cache(lambda name: keys_of(batch[name])), {}
        for index, is_wanted in flags.items():
            columns, vocabulary = self.wanted[index]
            codes = vocabulary.codes(combine_keys(list(map(keys, columns))))
            if len(rows := np.flatnonzero(is_wanted[codes])):
                new, firsts = np.unique(codes[rows], return_index=True)
                is_wanted[new] = False
                arrays = [_plain(take(batch[name], rows[firsts])) for name in columns]
                found[index] = Examples([new], [pa.RecordBatch.from_arrays(arrays, list(columns))])
        return found


def _plain(array: pa.Array) -> pa.Array:
    """Give the values of every batch one type."""
    array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    return array.cast(pa.large_binary()) if family_of(array.type) is Family.TEXT else array
