"""What statistics say about a column's values, and what a job tells the formats that can use them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.storage.sources.core.column_types import convert, flat_type, value_type


class Bounds(NamedTuple):
    """One column's statistics, with an entry for each of some groups of rows, such as files or row groups.

    No value lies below `low` or above `high`, which are null where they are unknown.
    """

    low: pa.Array
    high: pa.Array
    may_be_missing: Array
    may_be_present: Array

    @classmethod
    def unknown(cls, groups: int) -> "Bounds":
        return cls(pa.nulls(groups), pa.nulls(groups), np.ones(groups, bool), np.ones(groups, bool))

    @classmethod
    def of_constants(cls, values: pa.Array) -> "Bounds":
        """Return the bounds of groups that each hold one value, or only missing ones."""
        is_missing = values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        return cls(values, values, is_missing, ~is_missing)

    @classmethod
    def of_extents(cls, extents: Sequence["Extent"], stored: pa.DataType) -> "Bounds":
        """Gather the statistics that a library gave as Python values. Values that do not fit are unknown."""
        lows, highs, missing, present = zip(*extents, strict=True) if extents else ((), (), (), ())
        bounds = cls.unknown(len(lows))._replace(
            may_be_missing=np.array(missing, bool), may_be_present=np.array(present, bool)
        )
        try:
            return bounds._replace(low=pa.array(lows, stored), high=pa.array(highs, stored)).as_type(stored)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            return bounds

    @classmethod
    def end_to_end(cls, some: Sequence["Bounds"]) -> "Bounds":
        lows, highs, missing, present = zip(*some, strict=True)
        return cls(*map(pa.concat_arrays, (lows, highs)), *map(np.concatenate, (missing, present)))

    def as_type(self, column_type: pa.DataType) -> "Bounds":
        """Convert the bounds as the column's values are converted, which keeps their order."""
        plain = value_type(flat_type(column_type) or pa.null())
        try:
            low, high = (convert(ends, plain).cast(plain) for ends in (self.low, self.high))
        except pa.ArrowException:
            low = high = pa.nulls(len(self.low), plain)
        return self._replace(low=low, high=high)


class Extent(NamedTuple):
    """The bounds of one group of rows, as Python values."""

    low: Any = None
    high: Any = None
    may_be_missing: bool = True
    may_be_present: bool = True


def _all_may_pass(bounds: Mapping[str, Bounds], groups: int) -> Array:
    return np.ones(groups, bool)


@dataclass(frozen=True)
class Scope:
    """The part of some stored data that a job needs. A format is free to leave out the rest."""

    version: int | None = None
    names: frozenset[str] = frozenset()
    """The names, in lower case, of the columns whose statistics are of use."""
    may_pass: Callable[[Mapping[str, Bounds], int], Array] = _all_may_pass
    """Given the bounds of some columns in so many groups of rows, this marks the groups that are needed."""

    def wants(self, path: Sequence[str]) -> bool:
        """Return whether the statistics of the field at this path are of use."""
        return ".".join(path).lower() in self.names
