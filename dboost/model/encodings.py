"""How a model turns the user's columns into the numbers that its trees split on."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.model.values import keys_of, numbers_of
from dboost.model.vocabulary import Vocabulary


class Encoding(Protocol):
    """One feature of the trees."""

    categorical: ClassVar[bool]
    """Whether the numbers are codes, which split into sets and not at a threshold."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        """Write a float64 for each row, NaN for missing. Returns how many values training never saw."""


@dataclass(frozen=True)
class Numbers:
    categorical: ClassVar[bool] = False
    columns: tuple[str, ...]

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        numbers_of(batch[self.columns[0]], out)
        return 0


@dataclass(frozen=True)
class Categories:
    """A value outside the vocabulary counts as missing."""

    categorical: ClassVar[bool] = True
    columns: tuple[str, ...]
    vocabulary: Vocabulary

    def encode(self, batch: pa.RecordBatch, out: Array) -> int:
        keys = keys_of(batch[self.columns[0]], out.view(np.uint64))
        codes, present = self.vocabulary.codes(keys), np.count_nonzero(keys)
        out[:] = codes
        out[codes < 0] = np.nan
        return int(present - np.count_nonzero(codes >= 0))
