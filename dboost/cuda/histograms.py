"""Filling histograms on a card.

They are int64 of shape (slots, tiles, 3, 256 bins, 32 features). A block adds some rows of one slot and tile to
three int32 for each cell in its shared memory, because a card adds those far faster than an int64. Coarse
gradients, hessians and counts fit one each. Other precisions take two *sweeps*: the first has the gradients in two
words and the counts in the third, and the second has the hessians.

Four threads share a row, with eight features each. The eight rows of a warp take their features in different
orders, so that its 32 threads always add to 32 different banks of the shared memory.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from dboost.cuda.compiler import cuda
from dboost.cuda.kernel import Thread, add_unless_zero, card_kernel, clear, int64, step
from dboost.cuda.pages import TILE, tiles_of, vector_at
from dboost.cuda.routing import ENTRY, Lists
from dboost.kernels.cells import COARSE_GRADIENT_BITS, COUNT
from dboost.kernels.intrinsics import atomic_add
from dboost.kernels.jit import Array

TILE_CELLS = 256 * TILE
TILE_BYTES = 3 * TILE_CELLS * 8

# The coarse gradients of this many rows cannot overflow an int32.
_MOST_ROWS = 2 ** (30 - COARSE_GRADIENT_BITS)
_LOW_WORD = 2**32 - 1


class Filling(NamedTuple):
    lists: Lists
    slots: int
    histograms: int
    tiles: int
    sweeps: int
    gradient_scale: float
    hessian_scale: float


@step
def _share_of_block(job: Filling, thread: Thread) -> tuple[int, int]:
    """Return a block's even share of the entries. It is never so small that emptying the cells costs more."""
    total = vector_at(job.lists.starts, np.int64)[job.slots]
    size = max((total + thread.blocks - 1) // thread.blocks, thread.block_size)
    return thread.block * size, min(total, (thread.block + 1) * size)


@step
def _next_run(job: Filling, slot: int, start: int, end: int) -> tuple[int, int]:
    """Return the slot of the entry at `start`, which is `slot` or a later one, and where to stop adding to it."""
    starts = vector_at(job.lists.starts, np.int64)
    while starts[slot + 1] <= start:
        slot += 1
    return slot, min(min(end, start + _MOST_ROWS), starts[slot + 1])


@step
def _load(job: Filling, index: int, stop: int, offset: int) -> tuple[int, int, int, int]:
    """Return eight of a row's bins, its gradient and hessian as integers, and 1. Past `stop`, those three are 0."""
    entry = vector_at(job.lists.entries, ENTRY)[np.uint64(min(index, stop - 1))]
    count = int64(index < stop)
    gradient = int64(np.float64(entry.gradient) * job.gradient_scale)
    hessian = int64(np.float64(entry.hessian) * job.hessian_scale)
    return vector_at(entry.bins + offset, np.int64)[0], gradient * count, hessian * count, count


@step
def _cell_of(bins: int, turn: int, thread: Thread) -> int:
    byte = turn ^ ((thread.number >> 2) & 7)
    return ((bins >> 8 * byte) & 255) * TILE + 8 * (thread.number & 3) + byte


@step
def _add_row(job: Filling, cells: Array, row: tuple[int, int, int, int], sweep: int, thread: Thread) -> None:
    bins, gradient, hessian, count = row
    if job.sweeps == 1:
        for turn in range(8):
            cell = _cell_of(bins, turn, thread)
            atomic_add(cells, cell, gradient)
            atomic_add(cells, cell + TILE_CELLS, hessian)
            atomic_add(cells, cell + 2 * TILE_CELLS, count)
        return
    term = hessian if sweep else gradient
    for turn in range(8):
        cell = _cell_of(bins, turn, thread)
        low_before = int64(atomic_add(cells, cell, term)) & _LOW_WORD
        # The high word also takes any carry from the low one.
        atomic_add(cells, cell + TILE_CELLS, (low_before + term) >> 32)
        if sweep == 0:
            atomic_add(cells, cell + 2 * TILE_CELLS, count)


@step
def _add_run(job: Filling, cells: Array, start: int, stop: int, thread: Thread) -> None:
    """Each thread loads four rows before it adds any, so that their loads wait for the memory together."""
    tile, sweep = divmod(int64(thread.line), job.sweeps)
    offset, rows = TILE * tile + 8 * (thread.number & 3), thread.block_size // 4
    for index in range(start + (thread.number >> 2), stop, 4 * rows):
        first, second = _load(job, index, stop, offset), _load(job, index + rows, stop, offset)
        third, fourth = _load(job, index + 2 * rows, stop, offset), _load(job, index + 3 * rows, stop, offset)
        _add_row(job, cells, first, sweep, thread)
        _add_row(job, cells, second, sweep, thread)
        _add_row(job, cells, third, sweep, thread)
        _add_row(job, cells, fourth, sweep, thread)


@step
def _empty_cells(job: Filling, cells: Array, slot: int, thread: Thread) -> None:
    tile, sweep = divmod(int64(thread.line), job.sweeps)
    result = vector_at(job.histograms + (slot * job.tiles + tile) * TILE_BYTES, np.int64)
    for cell in range(thread.number, TILE_CELLS, thread.block_size):
        first, second = int64(cells[cell]), int64(cells[cell + TILE_CELLS])
        if job.sweeps == 1:
            add_unless_zero(result, cell, first)
            add_unless_zero(result, TILE_CELLS + cell, second)
        else:
            add_unless_zero(result, sweep * TILE_CELLS + cell, (second << 32) + (first & _LOW_WORD))
        add_unless_zero(result, COUNT * TILE_CELLS + cell, int64(cells[cell + 2 * TILE_CELLS]))
        cells[cell] = cells[cell + TILE_CELLS] = cells[cell + 2 * TILE_CELLS] = 0


@card_kernel(threads=1024, shared_bytes=3 * TILE_CELLS * 4)
def fill_histograms(job: Filling) -> None:
    """Add the listed rows to the histograms. Any number of blocks share each line, which is a tile and a sweep."""
    thread = Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y)
    cells = cuda.shared.array(0, types.int32)
    clear(cells, 3 * TILE_CELLS, thread)
    start, end = _share_of_block(job, thread)
    slot = 0
    while start < end:
        slot, stop = _next_run(job, slot, start, end)
        cuda.syncthreads()
        _add_run(job, cells, start, stop, thread)
        cuda.syncthreads()
        _empty_cells(job, cells, slot, thread)
        start = stop


@step
def sum_at(histograms: int, features: int, slot: int, feature: int, lane: int, position: int) -> int:
    """Return the gradient, the hessian or the count of one bin."""
    tile = vector_at(histograms + (slot * tiles_of(features) + feature // TILE) * TILE_BYTES, np.int64)
    value: int = tile[lane * TILE_CELLS + position * TILE + feature % TILE]
    return value


class Collecting(NamedTuple):
    histograms: int
    offsets: int
    """The address of the bin layout's `offsets`."""
    result: int


@step
def _collect(job: Collecting, thread: Thread) -> None:
    offsets, feature, slot = vector_at(job.offsets, np.int64), thread.block, thread.line
    cells = vector_at(job.result + 24 * (slot * offsets[thread.blocks] + offsets[feature]), np.int64)
    for i in range(thread.number, 3 * (offsets[feature + 1] - offsets[feature]), thread.block_size):
        cells[i] = sum_at(job.histograms, thread.blocks, slot, feature, i % 3, i // 3)


@card_kernel()
def collect_histograms(job: Collecting) -> None:
    """Copy histograms to the host's shape (slots, all bins, 3). There is a block for each feature and slot."""
    _collect(job, Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y))
