"""Finding how many rows pass a filter in each stretch of a source, from statistics as far as they tell."""

from collections.abc import Callable

import numpy as np

from dboost.kernels.jit import Array
from dboost.storage.sources.core.part_bounds import bounds_of
from dboost.storage.sources.filters.condition import Condition
from dboost.storage.sources.filters.filtered import FilteredSource
from dboost.storage.sources.filters.language import Filter
from dboost.storage.sources.filters.verdicts import judge
from dboost.training.protocol.source import Source

_LEAST_STRETCH_ROWS, _MOST_STRETCHES = 65_536, 4096

RowCounter = Callable[[Source, Condition, Array], Array]
"""A counter reads a source, and returns how many rows pass between each of some row numbers and the next."""


def apply_filter(source: Source, where: Filter, count: RowCounter) -> Source:
    """Return the rows that pass. Only the filter's columns are read, and only where statistics leave doubt."""
    condition = where.on(source)
    group_starts, bounds = bounds_of(source, condition.columns)
    verdicts = judge(where, bounds, len(group_starts))
    step = max(_LEAST_STRETCH_ROWS, source.rows // _MOST_STRETCHES)
    regular = [source.nearest_group_start(row) for row in range(0, source.rows, step)]
    edges = np.unique([*group_starts, *regular, source.rows])
    starts, stops, sizes = edges[:-1], edges[1:], np.diff(edges)
    groups = np.searchsorted(group_starts, starts, "right") - 1
    counts = sizes * verdicts.all_pass[groups]
    if (in_doubt := verdicts.may_pass[groups] & ~verdicts.all_pass[groups]).any():
        # Claiming that all rows of the doubtful stretches pass gives a source of just those rows, unfiltered.
        doubtful = FilteredSource.of(source, condition, starts, stops, sizes * in_doubt)
        counts[in_doubt] = count(doubtful, condition, doubtful.offsets)
    return FilteredSource.of(source, condition, starts, stops, counts)
