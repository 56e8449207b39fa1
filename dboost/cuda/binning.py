"""Turning values into bins on a card."""

from typing import NamedTuple

import numpy as np

from dboost.cuda.compiler import cuda
from dboost.cuda.kernel import Thread, card_kernel, step
from dboost.cuda.pages import vector_at
from dboost.kernels.sparse import bin_of
from dboost.kernels.views import array_at


class Binning(NamedTuple):
    values: int
    """The address of floats in the shape (columns, rows)."""
    value_bytes: int
    rows: int
    thresholds: int
    """The address of 256 float64 for each column, which ascend and end in infinity."""
    bins: int
    """The address of bytes in the shape of the values."""


@step
def _bin(job: Binning, thread: Thread) -> None:
    thresholds = array_at(job.thresholds + 8 * 256 * thread.line, (255,), np.float64)
    first, stride = thread.block * thread.block_size + thread.number, thread.blocks * thread.block_size
    for i in range(thread.line * job.rows + first, (thread.line + 1) * job.rows, stride):
        if job.value_bytes == 4:
            value = np.float64(vector_at(job.values, np.float32)[i])
        else:
            value = vector_at(job.values, np.float64)[i]
        vector_at(job.bins, np.uint8)[i] = bin_of(value, thresholds)


@card_kernel()
def bin_on_card(job: Binning) -> None:
    """Each line of the grid bins one column, and may have any number of blocks."""
    _bin(job, Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y))
