"""Moving rows down the trees on a card, and listing those of the nodes that are to be filled.

Each row has a node id for each output, as `dboost.kernels.routing` defines it. `move_rows` also counts each block's
rows of each slot, `find_starts` adds up those counts, and `list_rows` then writes the rows slot by slot. The first
and the last have a block for each chunk and output.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from dboost.cuda.card import MOST_CARD_SLOTS
from dboost.cuda.compiler import cuda
from dboost.cuda.kernel import Thread, card_kernel, clear, int64, step
from dboost.cuda.pages import TILE, CardPage, Pages, own_rows, page_of, tiles_of, vector_at
from dboost.kernels.intrinsics import atomic_add
from dboost.kernels.jit import Array
from dboost.kernels.routing import is_right
from dboost.kernels.views import array_at

ENTRY = np.dtype([("bins", "i8"), ("gradient", "f4"), ("hessian", "f4")], align=True)
"""A listed row, with the address of its bins."""


class Splits(NamedTuple):
    """The addresses of the arrays of a `Routing`."""

    features: int
    lefts: int
    goes_right: int


class Lists(NamedTuple):
    """The addresses of one stream's working arrays. All but `entries` and `offsets` are int64."""

    entries: int
    offsets: int
    """Int32 for each block and slot: where the block's rows begin among the slot's."""
    totals: int
    """The rows of each slot. They are zero between passes."""
    starts: int
    """Where each slot's entries begin, and then where the last end."""


class Listing(NamedTuple):
    pages: Pages
    splits: Splits
    slot_of_node_id: int
    slots: int
    lists: Lists


@step
def leaf_of(node: int, splits: Splits, page: CardPage, row: int) -> int:
    """Follow a row from a node down to its leaf."""
    features, lefts = vector_at(splits.features, np.int32), vector_at(splits.lefts, np.int32)
    bins, node = vector_at(page.by_column, np.uint8), int64(node)
    while lefts[np.uint64(node)] != node:
        value = bins[np.uint64(features[np.uint64(node)] * page.rows + row)]
        goes_right = array_at(splits.goes_right + 32 * node, (4,), np.uint64)
        node = lefts[np.uint64(node)] + int64(is_right(goes_right, np.uint64(value)))
    return node


@step
def _move_and_count(job: Listing, counts: Array, thread: Thread) -> None:
    page = page_of(job.pages, thread.block)
    node_ids = vector_at(page.node_ids + 4 * thread.line * page.rows, np.uint32)
    slot_of_node_id = vector_at(job.slot_of_node_id, np.int32)
    for row in own_rows(job.pages, thread.block, thread):
        before = int64(node_ids[np.uint64(row)])
        node_id = 2 * leaf_of(before >> 1, job.splits, page, row) + (before & 1)
        if node_id != before:
            node_ids[np.uint64(row)] = node_id
        slot = slot_of_node_id[np.uint64(node_id)]
        if slot >= 0:
            atomic_add(counts, slot, 1)


@step
def _offsets_of(job: Listing, thread: Thread) -> Array:
    return vector_at(
        job.lists.offsets + 4 * (thread.line * thread.blocks + thread.block) * job.slots, np.int32
    )


@step
def _reserve(job: Listing, counts: Array, thread: Thread) -> None:
    offsets, totals = _offsets_of(job, thread), vector_at(job.lists.totals, np.int64)
    for slot in range(thread.number, job.slots, thread.block_size):
        offsets[slot] = atomic_add(totals, slot, counts[slot]) if counts[slot] else 0


@card_kernel()
def move_rows(job: Listing) -> None:
    thread = Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y)
    counts = cuda.shared.array(MOST_CARD_SLOTS, types.int32)
    clear(counts, job.slots, thread)
    cuda.syncthreads()
    _move_and_count(job, counts, thread)
    cuda.syncthreads()
    _reserve(job, counts, thread)


@step
def _add_up(job: Listing) -> None:
    totals, starts, total = vector_at(job.lists.totals, np.int64), vector_at(job.lists.starts, np.int64), 0
    for slot in range(job.slots):
        starts[slot] = total
        total += totals[slot]
        totals[slot] = 0
    starts[job.slots] = total


@card_kernel(threads=1)
def find_starts(job: Listing) -> None:
    _add_up(job)


@step
def _load_cursors(job: Listing, cursors: Array, thread: Thread) -> None:
    offsets, starts = _offsets_of(job, thread), vector_at(job.lists.starts, np.int64)
    for slot in range(thread.number, job.slots, thread.block_size):
        cursors[slot] = starts[slot] + offsets[slot]


@step
def _write_entries(job: Listing, cursors: Array, thread: Thread) -> None:
    page = page_of(job.pages, thread.block)
    node_ids = vector_at(page.node_ids + 4 * thread.line * page.rows, np.uint32)
    grad_hess = vector_at(page.grad_hess + 8 * thread.line * page.rows, np.float32)
    slot_of_node_id, entries = vector_at(job.slot_of_node_id, np.int32), vector_at(job.lists.entries, ENTRY)
    first_row, row_bytes = page.by_row, TILE * tiles_of(job.pages.features)
    for row in own_rows(job.pages, thread.block, thread):
        slot = slot_of_node_id[node_ids[np.uint64(row)]]
        if slot >= 0:
            entry = entries[np.uint64(atomic_add(cursors, slot, 1))]
            entry.bins = first_row + row * row_bytes
            entry.gradient, entry.hessian = grad_hess[np.uint64(2 * row)], grad_hess[np.uint64(2 * row + 1)]


@card_kernel()
def list_rows(job: Listing) -> None:
    thread = Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y)
    cursors = cuda.shared.array(MOST_CARD_SLOTS, types.int32)
    _load_cursors(job, cursors, thread)
    cuda.syncthreads()
    _write_entries(job, cursors, thread)
