"""Pages on a card.

A card keeps a page's bins twice, with a byte for each feature. Routing reads them `by_column`, in the shape
(features, rows). Filling reads them `by_row`, where each row is padded to whole *tiles* of 32 features.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.cuda.compiler import cuda
from dboost.cuda.kernel import Thread, card_kernel, int64, step
from dboost.kernels.bundles import bin_in_code, reciprocals_of
from dboost.kernels.jit import Array
from dboost.kernels.views import array_at

TILE = 32
CHUNK_ROWS = 2048
"""A block works on this many rows of a page at a time."""

CARD_ARRAYS = (
    *("bins", "by_row", "by_column", "labels", "weights", "row_numbers"),
    *("scores", "grad_hess", "node_ids"),
)
CARD_PAGE = np.dtype([(name, np.int64) for name in ("rows", "first_row", *CARD_ARRAYS)], align=True)
"""`bins` is the page as the host stores it. The address of an array that the page lacks is 0."""

CardPage = Any


class Pages(NamedTuple):
    table: int
    """The address of a `CARD_PAGE` for each page."""
    chunks: int
    """The chunks of all pages together. Every page counts as having as many as the largest."""
    page_chunks: int
    outputs: int
    features: int


@step
def tiles_of(features: int) -> int:
    return (features + TILE - 1) // TILE


@step
def page_of(pages: Pages, chunk: int) -> CardPage:
    return vector_at(pages.table, CARD_PAGE)[chunk // pages.page_chunks]


@step
def own_rows(pages: Pages, chunk: int, thread: Thread) -> range:
    """Return a thread's rows of one chunk, as they are numbered in their page."""
    start = chunk % pages.page_chunks * CHUNK_ROWS
    return range(
        start + thread.number, min(start + CHUNK_ROWS, page_of(pages, chunk).rows), thread.block_size
    )


@step
def vector_at(address: int, dtype: Any) -> Array:
    """Return the array at an address, where its length does not matter."""
    return array_at(address, (2**40,), dtype)


class Unpacking(NamedTuple):
    pages: Pages
    digits: int
    """The address of four int64 for each feature: its bundle's tile and position there, its step and its bins."""
    width: int


@step
def _unpack(job: Unpacking, thread: Thread) -> None:
    page = page_of(job.pages, thread.block)
    codes, digits = vector_at(page.bins, np.uint8), vector_at(job.digits, np.int64)
    by_row, by_column = vector_at(page.by_row, np.int64), vector_at(page.by_column, np.uint8)
    words = tiles_of(job.pages.features) * TILE // 8
    for row in own_rows(job.pages, thread.block, thread):
        for word in range(words):
            eight = 0
            for feature in range(8 * word, min(8 * word + 8, job.pages.features)):
                code = codes[(digits[4 * feature] * page.rows + row) * job.width + digits[4 * feature + 1]]
                bins = digits[4 * feature + 3]
                value = int64(bin_in_code(code, reciprocals_of(digits[4 * feature + 2], bins), bins))
                by_column[feature * page.rows + row] = value
                eight |= value << 8 * (feature & 7)
            by_row[row * words + word] = eight


@card_kernel()
def unpack_pages(job: Unpacking) -> None:
    """Write `by_row` and `by_column` from `bins`. There is a block for each chunk."""
    _unpack(job, Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y))
