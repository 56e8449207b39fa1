"""Routing gives the leaves, and filling gives the sums, that NumPy gives."""

import numpy as np
import pytest

from dboost.kernels.cells import COARSE_SCALE, HESSIAN_BITS
from dboost.kernels.gradients import coarsen
from dboost.kernels.histograms import Cells, DenseForm, drain, transpose
from dboost.kernels.pages import MOST_PAGE_ROWS, PAGE
from dboost.kernels.passes import Fill, fill_pages, move_pages
from dboost.kernels.routing import (
    PADDING,
    RUN,
    SPARE_SHAPE,
    Routing,
    RowLists,
    start_at_roots,
    write_node_ids,
)
from dboost.kernels.splitting import NODE
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.worker.backends.queues import queue_of

# The last axis of packed cells, and the scales that take a gradient of 1 and a hessian of 1/2 to their limits.
PACKINGS = {"one word": ((), (COARSE_SCALE,) * 2), "two words": ((2,), (2.0**40, 2.0 ** (HESSIAN_BITS + 1)))}
SPARE = np.zeros(SPARE_SHAPE, np.uint16)


def record_of(rows, outputs=1, **arrays):
    record = np.zeros(1, PAGE)
    record["rows"], record["outputs"], record["most_runs"] = rows, outputs, len(arrays["runs"])
    for name, array in arrays.items():
        record[name] = array.ctypes.data
    return record


def layout_of(sizes):
    return BinLayout([BinnedFeature(None, np.zeros(size - 2)) for size in sizes])


def filled(layout, bins, grad_hess, nodes, slots, packing, times):
    """Histograms of the nodes below `slots`."""
    pair, scales = PACKINGS[packing]
    page = layout.tile(bins, np.empty((layout.tiles, len(bins), layout.width), np.uint8))
    packed = np.zeros((slots, layout.tiles * layout.width, FEATURE_STRIDE, *pair), np.int64)
    wide = np.full((slots, *layout.histogram_shape), -1)
    cells = Cells(
        packed,
        np.zeros(slots, np.int64),
        np.zeros(slots, bool),
        wide,
        layout.offsets,
        np.empty((0, 2), np.float32),
    )
    order = np.append(np.argsort(nodes, kind="stable"), np.zeros(PADDING)).astype(np.uint16)
    present, counts = np.unique(nodes, return_counts=True)
    runs, stops = np.zeros(len(present) + 1, RUN), np.cumsum(counts)
    runs["node_id"][:-1], runs["start"][:-1], runs["stop"][:-1] = 2 * present, stops - counts, stops
    record = record_of(len(bins), bins=page, grad_hess=grad_hess, order=order, runs=runs)
    slot_of_node_id = np.full(2 * slots + 2, -1, np.int64)
    slot_of_node_id[: 2 * slots : 2] = np.arange(slots)
    form, leaves = DenseForm(layout.tiles, layout.width), Routing.of(np.zeros(slots + 1, NODE))
    for _ in range(times):
        fill_pages(form, queue_of(record), leaves, SPARE, Fill(slot_of_node_id, scales, cells))
    words, positions = (
        np.empty((slots, layout.offsets[-1], 1 + len(pair)), np.int64),
        np.empty((2, slots), np.int64),
    )
    drain(cells, words, positions)
    partials = PartialHistogram(positions[0], words), PartialHistogram(positions[1], wide)
    wide = Histograms(wide.shape, partials).summed()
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


@pytest.mark.parametrize("rows", [1, 7, 8, 9, 300, MOST_PAGE_ROWS])
@pytest.mark.parametrize(("features", "has_columns"), [(5, False), (5, True), (40, False)])
def test_rows_reach_the_leaves_that_a_plain_walk_finds(rows, features, has_columns):
    random, layout, outputs = np.random.default_rng(rows), layout_of([256] * features), 3
    bins = random.integers(0, 256, (rows, features), dtype=np.uint8)
    arrays = {"bins": layout.tile(bins, np.empty((layout.tiles, rows, layout.width), np.uint8))}
    if has_columns:
        transpose(bins, arrays.setdefault("columns", np.empty((features, rows), np.uint8)))
    nodes, weights = np.zeros(outputs, NODE), random.integers(0, 3, rows).astype(float)
    runs = np.ones(min(outputs * rows, 200) + 2, RUN)
    lists = RowLists(np.ones((outputs, rows + PADDING), np.uint16), runs)
    record = record_of(rows, outputs, **arrays, **lists._asdict())
    start_at_roots(lists, rows, weights, SPARE)
    expected = np.repeat(np.arange(outputs)[:, None], rows, axis=1)
    for split in range(60):
        node, goes_right = (
            random.choice(np.flatnonzero(nodes["left"] == 0)),
            random.random(256) < random.random(),
        )
        nodes["left"][node], nodes["feature"][node] = len(nodes), random.integers(features)
        nodes["goes_right"][node] = np.packbits(goes_right, bitorder="little").view(np.uint64)
        expected = np.where(
            expected == node, len(nodes) + goes_right[bins[:, nodes["feature"][node]]], expected
        )
        nodes = np.concatenate([nodes, np.zeros(2, NODE)], dtype=NODE)
        if split in (0, 1, 20, 59):  # A pass may move rows down several levels.
            move_pages(DenseForm(layout.tiles, layout.width), queue_of(record), Routing.of(nodes), SPARE)
            write_node_ids(lists, node_ids := np.empty((outputs, rows), np.uint32))
            np.testing.assert_array_equal(node_ids, 2 * expected + (weights == 0))
