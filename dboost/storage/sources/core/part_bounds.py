"""The statistics of a whole source, gathered from its pieces and from its partition values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dboost.kernels.jit import Array
from dboost.storage.sources.core.bounds import Bounds
from dboost.storage.sources.core.flat_schema import NOT_STORED
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.training.protocol.source import Column, Source


def bounds_of(source: Source, columns: Sequence[Column]) -> tuple[Array, dict[str, Bounds]]:
    """Return the first row of each group that has statistics of its own, and each column's bounds in them."""
    if not isinstance(source, PiecewiseSource):
        return np.zeros(1, np.int64), {}
    groups = [(part, part.piece.group_starts if part.piece.statistics else [0]) for part in source.parts]
    starts = [first + row for first, (_, own) in zip(source.offsets, groups, strict=False) for row in own]
    bounds = {
        column.name: Bounds.end_to_end(
            [_bounds_in(part, column.name, len(own)).as_type(column.type) for part, own in groups]
        )
        for column in columns
    }
    return np.array(starts, np.int64), bounds


def _bounds_in(part: Part, name: str, groups: int) -> Bounds:
    leaf = part.layout.leaves.get(name)
    if leaf is None or leaf.path == NOT_STORED:
        value = part.constants[name].value if name in part.constants else pa.nulls(1)
        return Bounds.of_constants(pa.concat_arrays([value] * groups))
    return part.piece.statistics.get(leaf.path) or Bounds.unknown(groups)
