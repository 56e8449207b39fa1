"""Histograms stay exact however they are packed for the journey."""

import pickle
from itertools import pairwise

import numpy as np
import pytest

from dboost.kernels.cells import read_running_sums
from dboost.kernels.jit import kernel
from dboost.learning.histograms import Histograms
from dboost.learning.merging import merge

SHAPE = (3, 200, 3)
LARGEST = np.array([2**25 - 1, 2**24 - 1, 2**14 - 1])  # That one word holds.
EXCEPTIONS = [
    [2**25, 0, 0],
    [-(2**25) - 1, 0, 0],
    [0, 2**24, 0],
    [0, -1, 0],
    [0, 0, 2**14],
    [0, 2**47, 0],
    [0, 0, 2**17],
    [-(2**60), 2**60, 2**40],
]


def draw_cells(seed, exceptions):
    random = np.random.default_rng(seed)
    cells = random.integers([-1000, 0, 0], 1000, SHAPE)
    cells[0, 0], cells[-1, -1] = LARGEST, LARGEST * [-1, 1, 1]
    flat = cells.reshape(-1, 3)
    flat[random.choice(len(flat), exceptions, replace=False)] = np.resize(EXCEPTIONS, (exceptions, 3))
    return cells


def sent(histograms):
    return pickle.loads(pickle.dumps(histograms))


@kernel
def read(partials, index, size, start, sums):
    read_running_sums(partials, index, size, start, sums, sums)


def cells_of(histograms):
    """The cells as the reducer reads them, in features of uneven widths."""
    cells = np.full(histograms.shape, -1)
    for index in range(len(cells)):
        for start, stop in pairwise([0, 2, 5, 70, SHAPE[1]]):
            read(histograms.addresses(), index, SHAPE[1], start, sums := np.full(3 * (stop - start), -1))
            cells[index, start:stop] = np.diff(sums.reshape(3, -1), prepend=0).T
    np.testing.assert_array_equal(histograms.summed(), cells)
    return cells


@pytest.mark.parametrize("exceptions", [0, 12, 37, 38, 600])
def test_pickling_and_merging_are_exact(exceptions):
    a, b, c = draw_cells(0, exceptions), draw_cells(1, exceptions), draw_cells(2, 0)
    first = sent(Histograms.of(a))
    np.testing.assert_array_equal(cells_of(first), a)
    np.testing.assert_array_equal(cells_of(sent(first)), a)
    merged = merge(merge(first, sent(Histograms.of(b) + Histograms.of(c))), Histograms.of(c))
    np.testing.assert_array_equal(cells_of(merged), a + b + 2 * c)
    np.testing.assert_array_equal(cells_of(sent(merged)), a + b + 2 * c)


@pytest.mark.parametrize("exceptions", [0, 12])
def test_small_integers_travel_in_under_half_the_bytes(exceptions):
    cells = draw_cells(0, exceptions)
    assert len(pickle.dumps(Histograms.of(cells))) < cells.nbytes / 2
