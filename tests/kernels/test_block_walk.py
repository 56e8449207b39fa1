"""Walking blocks adds the values that following each row down finds."""

import numpy as np
import pytest

from dboost.kernels.block_walk import LINE, MOST_LEAVES, SPARE_LINES, WALK_STEP, Walk, plan_walk, walk_pages
from dboost.kernels.bundles import route_by_codes
from dboost.kernels.pages import PAGE
from dboost.kernels.routing import Routing
from dboost.kernels.splitting import NODE
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.worker.backends.queues import queue_of

OUTPUTS = 2


def random_round(random, bins, sizes, splits):
    """Return some trees' nodes, and the node that each output and row ends in."""
    nodes, reached = np.zeros(OUTPUTS, NODE), np.repeat(np.arange(OUTPUTS)[:, None], len(bins), axis=1)
    for _ in range(splits):
        node, feature = random.choice(np.flatnonzero(nodes["left"] == 0)), random.integers(len(sizes))
        goes_right = np.arange(256) > random.integers(sizes[feature])
        goes_right[0] = random.random() < 0.5
        goes_right = goes_right if random.random() < 0.7 else random.random(256) < 0.5
        nodes["left"][node], nodes["feature"][node] = len(nodes), feature
        nodes["goes_right"][node] = np.packbits(goes_right, bitorder="little").view(np.uint64)
        reached = np.where(reached == node, len(nodes) + goes_right[bins[:, feature]], reached)
        nodes = np.concatenate([nodes, np.zeros(2, NODE)], dtype=NODE)
    return nodes, reached


def planned(layout, nodes, values):
    route_by_codes(Routing.of(nodes), layout.bundles.digits, routing := Routing.of(nodes))
    walk = Walk(
        np.zeros(len(nodes), WALK_STEP), np.empty(OUTPUTS, np.int64), np.empty((OUTPUTS, MOST_LEAVES))
    )
    return walk, plan_walk(routing, values, layout.bundles, walk)


@pytest.mark.parametrize("rows", [1, 9, 1024, 2500])
@pytest.mark.parametrize(("features", "has_columns"), [(3, False), (12, True), (70, False)])
def test_every_row_gets_its_leafs_value(rows, features, has_columns):
    random, sizes = np.random.default_rng(rows), np.resize([256, 4, 200, 9, 6], features)
    layout = BinLayout([BinnedFeature(None, np.zeros(size - 2)) for size in sizes])
    bins = random.integers(0, sizes, (rows, features)).astype(np.uint8)
    page = layout.tile(bins, np.empty((layout.tiles, rows, layout.width), np.uint8))
    columns, scores, record = page[0].T.copy(), np.zeros((OUTPUTS, rows)), np.zeros(1, PAGE)
    record["rows"], record["outputs"], record["bins"] = rows, OUTPUTS, page.ctypes.data
    record["scores"], record["columns"] = scores.ctypes.data, columns.ctypes.data * has_columns
    for splits, distinct in (0, 99), (5, 99), (250, 99), (40, 2):
        nodes, reached = random_round(random, bins, sizes, splits)
        values, before = random.integers(0, distinct, len(nodes)) / 4, scores.copy()
        lines = np.empty((SPARE_LINES + layout.tiles * layout.width, LINE), np.uint8)
        walk_pages(layout.tiles, layout.width, queue_of(record), planned(layout, nodes, values)[0], lines)
        np.testing.assert_array_equal(scores, before + values[reached])


def test_a_tree_of_too_many_leaves_is_declined():
    random, layout = np.random.default_rng(0), BinLayout([BinnedFeature(None, np.zeros(254))])
    nodes, _ = random_round(random, np.zeros((1, 1), np.uint8), [256], OUTPUTS * MOST_LEAVES)
    assert planned(layout, nodes, random.random(len(nodes)))[1] == -1
