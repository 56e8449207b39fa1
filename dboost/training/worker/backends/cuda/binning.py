"""Binning blocks of number columns on a card, for any number of reading threads."""

import threading

import numpy as np

from dboost.cuda.binning import Binning, bin_on_card
from dboost.cuda.card import Buffer, Card, offsets_of
from dboost.kernels.binning import spread_columns
from dboost.kernels.jit import Array

_ROWS_A_BLOCK = 4096


class CardBinner(threading.local):
    """Does the work of `dboost.kernels.binning.bin_columns`. Each thread has a stream and memory of its own."""

    def __init__(self, card: Card) -> None:
        self._card, self._stream = card, card.new_stream()
        self._buffer, self._pinned = Buffer(card, self._stream), np.empty(0, np.uint8)

    def __call__(
        self, matrix: Array, features: Array, thresholds: Array, cells: Array, first_column: int
    ) -> None:
        (columns, rows), stream = matrix.shape, self._stream
        sizes = matrix.nbytes, 8 * 256 * columns, matrix.size
        (_, thresholds_at, bins_at, size), addresses = offsets_of(sizes), self._buffer.reserve(*sizes)
        if size > len(self._pinned):
            self._pinned = self._card.allocate_pinned(size)
        np.ndarray(matrix.shape, matrix.dtype, self._pinned)[:] = matrix
        np.ndarray((columns, 256), np.float64, self._pinned, thresholds_at)[:] = thresholds[features]
        bins: Array = np.ndarray(matrix.shape, np.uint8, self._pinned, bins_at)
        stream.upload(addresses[0], self._pinned[:bins_at])
        job = Binning(addresses[0], matrix.itemsize, rows, addresses[1], addresses[2])
        stream.launch(bin_on_card, (-(-rows // _ROWS_A_BLOCK), columns), job)
        stream.download(bins, addresses[2])
        stream.wait()
        spread_columns(bins, features, cells, first_column)
