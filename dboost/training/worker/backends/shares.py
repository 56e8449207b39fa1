"""Dividing a fill among threads by slots and bundles, which needs only one layer of histograms.

Threads that divide a fill by pages each read their rows once, but each pays for a whole set of histograms. That
cost is the larger one if the rows are few, or the features many.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS

_CACHED_ROWS = 2**17  # One strip of this many rows stays in the cache from one share to the next.
_MOST_SLOT_GROUPS = 32  # Each share looks through all the runs for those of its slots.
_SHARES_PER_THREAD = 2


class Shares(NamedTuple):
    slot_bounds: Array
    bundle_bounds: Array
    number: int
    largest: int
    """No share has more slots times bundles than this."""


@lru_cache(maxsize=256)
def choose_shares(
    strip_bounds: tuple[int, ...], slots: int, rows: int, pages: int, threads: int
) -> Shares | None:
    """Return the shares of a fill from pages in memory, or None if it is better divided by pages."""
    strips = len(strip_bounds) - 1
    if rows <= _CACHED_ROWS:
        groups, parts = min(slots, _MOST_SLOT_GROUPS), strips
    elif strips > 2 or rows <= MOST_PAGE_ROWS * threads:
        parts = min(strips, _SHARES_PER_THREAD * threads)
        groups = min(slots, -(-threads // parts))
    else:
        return None
    if groups * parts < min(threads, pages):
        return None
    bounds = _bounds(slots, groups), np.array(strip_bounds)[_bounds(strips, parts)]
    return Shares(*bounds, groups * parts, int(np.diff(bounds[0]).max() * np.diff(bounds[1]).max()))


def _bounds(size: int, parts: int) -> Array:
    return np.arange(parts + 1) * size // parts
