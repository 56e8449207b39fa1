"""Filling histograms gives the sums that NumPy gives, in both packings."""

import numpy as np
import pytest

from dboost.kernels.cells import COARSE_SCALE, HESSIAN_BITS
from dboost.kernels.gradients import coarsen
from dboost.kernels.histograms import MOST_PAGE_ROWS, Cells, drain, fill
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature

# The last axis of packed cells, and the scales that take a gradient of 1 and a hessian of 1/2 to their limits.
PACKINGS = {"one word": ((), (COARSE_SCALE,) * 2), "two words": ((2,), (2.0**40, 2.0 ** (HESSIAN_BITS + 1)))}


def layout_of(sizes):
    return BinLayout([BinnedFeature(None, np.zeros(size - 2)) for size in sizes])


def filled(layout, bins, grad_hess, nodes, slots, packing, times):
    """Histograms of the nodes below `slots`."""
    pair, scales = PACKINGS[packing]
    page = layout.tile(bins, np.empty((layout.tiles, len(bins), layout.width), np.uint8))
    packed = np.zeros((slots, layout.tiles * layout.width, FEATURE_STRIDE, *pair), np.int64)
    wide = np.full((slots, *layout.histogram_shape), -1)
    cells = Cells(packed, np.zeros(slots, np.int64), np.zeros(slots, bool), wide, layout.offsets)
    slot_of_node = np.zeros(2 * slots + 2, np.uint16)
    slot_of_node[: 2 * slots : 2] = np.arange(1, slots + 1)
    node_ids, lists = (2 * nodes[None]).astype(np.uint16), np.zeros((3, MOST_PAGE_ROWS + 96), np.uint32)
    for _ in range(times):
        fill(page, grad_hess[None], node_ids, slot_of_node, np.array([0, slots]), scales, lists, cells)
    drain(cells, words := np.empty((np.sum(~cells.flushed), layout.offsets[-1], 1 + len(pair)), np.int64))
    narrow = Histograms(wide.shape, (PartialHistogram.of(~cells.flushed, words),)).summed()
    wide[~cells.flushed] = narrow[~cells.flushed]
    assert not packed.any()
    return wide


def assert_fills_as_numpy(layout, bins, grad_hess, nodes, slots, packing, times=1):
    terms = np.column_stack([grad_hess * np.array(PACKINGS[packing][1]), np.ones(len(grad_hess))]).astype(
        np.int64
    )
    expected = np.zeros((slots + 1, *layout.histogram_shape), np.int64)
    np.add.at(expected, (nodes[:, None], layout.offsets[:-1] + bins), times * terms[:, None])
    actual = filled(layout, bins, grad_hess, nodes, slots, packing, times)
    np.testing.assert_array_equal(actual, expected[:slots], err_msg=f"{len(layout)} features")


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_width_gives_numpys_histogram(packing):
    for width in range(1, 71):
        random = np.random.default_rng(width)
        rows, slots, sizes = 600 + width, 1 + width % 3, random.choice([2, 17, 256], width)
        bins = random.integers(0, sizes, (rows, width)).astype(np.uint8)
        grad_hess = random.uniform([-1, 0], [1, 0.5], (rows, 2)).astype(np.float32)
        nodes = random.integers(0, slots + 1, rows)
        assert_fills_as_numpy(layout_of(sizes), bins, grad_hess, nodes, slots, packing)


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("gradient", [-1, 1])
def test_a_constant_feature_with_extreme_gradients_does_not_overflow(packing, gradient):
    grad_hess = np.tile(
        np.float32([gradient, 0.5 - 2.0**-20 * (packing == "two words")]), (MOST_PAGE_ROWS, 1)
    )
    bins, nodes = np.ones((MOST_PAGE_ROWS, 2), np.uint8), np.zeros(MOST_PAGE_ROWS, int)
    assert_fills_as_numpy(layout_of([2, 2]), bins, grad_hess, nodes, 1, packing, times=5)


def test_coarsening_never_rounds_past_the_limits():
    extremes = np.tile(np.float32([[1, 0.5], [-1, 0]]), (1, MOST_PAGE_ROWS // 2, 1))
    coarsen(grad_hess := extremes.copy(), 0, 7)
    np.testing.assert_array_equal(grad_hess, extremes)
