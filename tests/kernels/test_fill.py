"""Routing gives the leaves, and filling gives the sums, that NumPy gives."""

from types import SimpleNamespace

import numpy as np
import pytest

from dboost.kernels.bundles import route_by_codes
from dboost.kernels.cells import HESSIAN_BITS
from dboost.kernels.gradients import coarsen
from dboost.kernels.histograms import DenseForm
from dboost.kernels.pages import MOST_PAGE_ROWS, PAGE
from dboost.kernels.passes import fill_pages, fill_shares, move_pages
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
from dboost.kernels.transposition import copy_by_column
from dboost.learning.quantisation import COARSE, PLAIN, GradientPrecision, Scales
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.protocol.resources import Budget
from dboost.training.worker.backends.dense import DenseAccumulator
from dboost.training.worker.backends.queues import queue_of
from dboost.training.worker.row_state import room_of

# Their scales take a gradient of 1 and a hessian of 1/2 to their limits.
PACKINGS = {
    "one word": COARSE.constant,
    "two words": GradientPrecision(Scales(2.0**40, 2.0 ** (HESSIAN_BITS + 1))),
}
SPARE = np.zeros(SPARE_SHAPE, np.uint16)


def record_of(rows, outputs=1, **arrays):
    record = np.zeros(1, PAGE)
    record["rows"], record["trees"], record["most_runs"] = rows, outputs, len(arrays["runs"])
    for name, array in arrays.items():
        record[name] = array.ctypes.data
    return record


def layout_of(sizes):
    return BinLayout([BinnedFeature(None, np.zeros(size - 2)) for size in sizes])


def form_of(layout):
    return DenseForm(layout.tiles, layout.width, layout.bundles)


def page_of(layout, bins):
    return layout.tile(bins, np.empty((layout.tiles, len(bins), layout.width), np.uint8))


def filled(layout, bins, grad_hess, nodes, slots, packing, times, used, by_shares):
    """Histograms of the nodes below `slots`."""
    order = np.append(np.argsort(nodes, kind="stable"), np.zeros(PADDING)).astype(np.uint16)
    present, counts = np.unique(nodes, return_counts=True)
    runs, stops, page = np.zeros(len(present) + 1, RUN), np.cumsum(counts), page_of(layout, bins)
    runs["node_id"][:-1], runs["start"][:-1], runs["stop"][:-1] = 2 * present, stops - counts, stops
    pages = np.repeat(record_of(len(bins), bins=page, grad_hess=grad_hess, order=order, runs=runs), times)
    accumulator = DenseAccumulator(layout, PLAIN, SimpleNamespace(budget=Budget(0, 0)))
    filling = accumulator.begin(HistogramRequest(np.arange(slots), PACKINGS[packing], used), slots + 1, 1)
    room, leaves = room_of(Scratch(), filling.room_words), Routing.of(np.zeros(slots + 1, NODE))
    if by_shares:
        bounds = np.arange(slots + 1), np.array(accumulator.strip_bounds)
        fill_shares(form_of(layout), pages, *bounds, np.zeros(1, np.int64), filling.fill, room)
    else:
        fill_pages(form_of(layout), queue_of(pages), leaves, filling.fill, filling.whole, room)
    assert not (room.cells.any() or room.rows.any() or room.is_wide.any())
    return accumulator.result(filling.fill).summed()


def assert_fills_as_numpy(layout, bins, grad_hess, nodes, slots, packing, times=1, used=None):
    scaled = grad_hess * np.array(PACKINGS[packing].scales)
    terms = np.column_stack([scaled, np.ones(len(grad_hess))]).astype(np.int64)
    expected = np.zeros((slots + 1, *layout.histogram_shape), np.int64)
    np.add.at(expected, (nodes[:, None], layout.offsets[:-1] + bins), times * terms[:, None])
    cells = slice(None) if used is None else np.repeat(used[0], np.diff(layout.offsets))
    for by_shares in False, True:
        actual = filled(layout, bins, grad_hess, nodes, slots, packing, times, used, by_shares)
        np.testing.assert_array_equal(actual[:, cells], expected[:slots, cells], f"{len(layout)} features")


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("choices", [[256], [2, 3, 3, 7, 17, 128, 256]], ids=["alone", "bundled"])
@pytest.mark.parametrize("share", [None, 0.5])
def test_every_width_gives_numpys_histogram(packing, choices, share):
    for width in range(1, 71):
        random = np.random.default_rng(width)
        rows, slots, sizes = 600 + width, 1 + width % 3, random.choice(choices, width)
        bins = random.integers(0, sizes, (rows, width)).astype(np.uint8)
        grad_hess = random.uniform([-1, 0], [1, 0.5], (rows, 2)).astype(np.float32)
        nodes, used = random.integers(0, slots + 1, rows), share and random.random((1, width)) < share
        assert_fills_as_numpy(layout_of(sizes), bins, grad_hess, nodes, slots, packing, used=used)


def test_a_node_without_rows_has_a_histogram_of_zeros():
    bins, grad_hess = np.ones((9, 2), np.uint8), np.full((9, 2), 0.5, np.float32)
    assert_fills_as_numpy(layout_of([3, 256]), bins, grad_hess, np.ones(9, int), 3, "two words")


@pytest.mark.parametrize("rows", [1, 7, 8, 321, 1000])
def test_bundled_bins_come_back_whole(rows):
    random = np.random.default_rng(rows)
    for width in 1, 5, 9, 33, 300:
        layout = layout_of(sizes := random.integers(2, random.choice([4, 20, 257], width)))
        page = page_of(layout, bins := random.integers(0, sizes, (rows, width)).astype(np.uint8))
        np.testing.assert_array_equal(layout.untile(page, np.empty_like(bins)), bins)
        np.testing.assert_array_equal([layout.feature_bins(page, x) for x in range(width)], bins.T)


def test_five_flags_share_a_byte():
    assert layout_of([3] * 45 + [256] * 10).width == 19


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
    coarsen(grad_hess := extremes.copy(), 0, np.empty(0, np.int64), 7, tuple(COARSE.constant.scales))
    np.testing.assert_array_equal(grad_hess, extremes)


def test_coarsening_goes_by_the_rows_numbers_and_is_unbiased():
    exact, chosen = np.random.default_rng(0).random((2, 9000, 2), np.float32), np.arange(3, 9000, 7)
    coarsen(whole := exact.copy(), 2**33, np.empty(0, np.int64), 7, (4.0, 16.0))
    coarsen(some := exact.take(chosen, axis=1), 0, 2**33 + chosen, 7, (4.0, 16.0))
    np.testing.assert_array_equal(some, whole[:, chosen])
    assert not (whole * [4, 16] % 1).any() and (abs(whole - exact) * [4, 16] < 1).all()
    assert (abs((whole - exact).mean(axis=1) * [4, 16]) < 0.02).all()


@pytest.mark.parametrize("rows", [1, 7, 8, 9, 300, MOST_PAGE_ROWS])
@pytest.mark.parametrize(("features", "has_columns"), [(5, False), (5, True), (70, False)])
def test_rows_reach_the_leaves_that_a_plain_walk_finds(rows, features, has_columns):
    random, outputs = np.random.default_rng(rows), 3
    layout = layout_of(sizes := np.resize([256, 4, 200, 9, 6], features))
    bins = random.integers(0, sizes, (rows, features)).astype(np.uint8)
    arrays = {"bins": page_of(layout, bins)}
    if has_columns:
        copy_by_column(
            arrays["bins"][0], arrays.setdefault("columns", np.empty((layout.width, rows), np.uint8))
        )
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
            route_by_codes(Routing.of(nodes), layout.bundles.digits, routing := Routing.of(nodes))
            move_pages(form_of(layout), queue_of(record), routing, SPARE)
            write_node_ids(lists, node_ids := np.empty((outputs, rows), np.uint32))
            np.testing.assert_array_equal(node_ids, 2 * expected + (weights == 0))
