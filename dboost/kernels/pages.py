"""Pages as kernels see them, so that one call can work on many: as records of the addresses of their arrays.

Whoever makes a record must keep its arrays alive until the kernel has returned.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.intrinsics import atomic_add
from dboost.kernels.jit import Array, inline
from dboost.kernels.views import array_at

MOST_PAGE_ROWS = 2**16

PAGE_ARRAYS = (
    *("bins", "columns", "scores", "labels", "weights", "row_numbers"),
    *("grad_hess", "output_gradients", "order", "runs"),
)
PAGE = np.dtype([(x, np.int64) for x in ("rows", "first_row", "outputs", "trees", "most_runs", *PAGE_ARRAYS)])
"""The address of an array that the page lacks, or that the pass does not need, is 0."""

PageRecord = Any


class PageQueue(NamedTuple):
    """Pages that any number of threads take one by one, each in a kernel call of its own."""

    pages: Array
    taken: Array
    """One int64, which starts at 0."""
    is_last: bool
    """Whether a thread has no more pages in this pass after these."""


@inline
def take_page(queue: PageQueue) -> int:
    """Return the position of a page that no other thread has, or one past the end if none is left."""
    position: int = atomic_add(queue.taken, 0, 1)
    return position


@inline
def scores_of(page: PageRecord) -> Array:
    return array_at(page.scores, (page.outputs, page.rows), np.float64)


@inline
def grad_hess_of(page: PageRecord) -> Array:
    return array_at(page.grad_hess, (page.trees, page.rows, 2), np.float32)


@inline
def output_gradients_of(page: PageRecord) -> Array:
    return array_at(page.output_gradients, (page.outputs, page.rows, 2), np.float32)
