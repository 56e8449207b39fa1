"""Exact TreeSHAP, as an integral.

On the path to a leaf of value v, let feature j keep the share z_j of the cover, and let o_j be 1 if the row passes
all of that feature's splits, else 0. With q_j(t) = z_j (1 - t) + o_j t, the leaf gives feature i

    the integral from 0 to 1 of  v * product of all q_j * (o_i - z_i) / q_i.

That is a polynomial of a degree below the tree's depth, so Gauss-Legendre quadrature with half as many points is
exact. The product is built on the way down. On the way up, each edge takes the sum of the leaves below it, times
the change that it makes to (o_i - z_i) / q_i, so that a feature's several splits on one path telescope.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.prediction import PackedTrees, bin_block, goes_right

_BLOCK = 128

_PATH_EDGE = np.dtype(
    [("node", "i8"), ("feature", "i8"), ("earlier", "i8"), ("kept", "f8"), ("visits", "i8")]
)
"""`earlier` is the level of the path's last edge on the same feature, or 0. `kept` is the feature's z."""


class _Path(NamedTuple):
    """The state of each level, from the root to the present node, for one block of rows."""

    edges: Array
    passed: Array
    """Each row's o, as uint8 of shape (levels, rows). The other two have shape (levels, points, rows)."""
    products: Array
    sums: Array


@inline
def _descend(path: _Path, level: int, share: float, points: Array, leaf_value: float) -> None:
    edge = path.edges[level]
    passed, before = path.passed[level], path.passed[edge["earlier"]]
    kept_before = path.edges[edge["earlier"]]["kept"]
    edge["kept"] = kept_before * share
    for point, t in enumerate(points):
        old = kept_before * (1.0 - t) + t
        if_passed, if_stopped_here = (edge["kept"] * (1.0 - t) + t) / old, edge["kept"] * (1.0 - t) / old
        above, product = path.products[level - 1, point], path.products[level, point]
        total = path.sums[level, point]
        for i in range(_BLOCK):
            product[i] = above[i] * (if_passed if passed[i] else if_stopped_here if before[i] else share)
            total[i] = product[i] * leaf_value


@inline
def _ascend(path: _Path, level: int, points: Array, weights: Array, gains: Array) -> None:
    edge = path.edges[level]
    passed, before = path.passed[level], path.passed[edge["earlier"]]
    kept_before = path.edges[edge["earlier"]]["kept"]
    for point, t in enumerate(points):
        old = (1.0 - kept_before) / (kept_before * (1.0 - t) + t)
        if_passed = weights[point] * ((1.0 - edge["kept"]) / (edge["kept"] * (1.0 - t) + t) - old)
        if_stopped_here = weights[point] * (-1.0 / (1.0 - t) - old)
        total, above = path.sums[level, point], path.sums[level - 1, point]
        for i in range(_BLOCK):
            gains[i] += total[i] * (if_passed if passed[i] else if_stopped_here if before[i] else 0.0)
            above[i] += total[i]


@inline
def _pass_rows(step: Any, side: int, codes: Array, before: Array, passed: Array) -> None:
    if step["on_numbers"]:
        shift, limit = step["shift"], step["limit"]
        for i in range(_BLOCK):
            passed[i] = before[i] & np.uint8((np.uint8(codes[i] - shift) > limit) == (side == 1))
    else:
        for i in range(_BLOCK):
            passed[i] = before[i] & np.uint8(goes_right(step, codes[i]) == side)


@inline
def _add_tree(
    root: int, bins: Array, packed: PackedTrees, shares: Array, quadrature: Array, path: _Path, gains: Array
) -> None:
    edges, level = path.edges, 0
    edges[0]["node"], edges[0]["visits"] = root, 0
    while level >= 0:
        node, side = edges[level]["node"], edges[level]["visits"]
        step = packed.steps[node]
        if side == 2 or step["left"] == node:
            if level > 0:
                _ascend(path, level, quadrature[0], quadrature[1], gains[edges[level]["feature"]])
            level -= 1
            continue
        edges[level]["visits"] += 1
        level += 1
        edge, child = edges[level], step["left"] + side
        edge["node"], edge["feature"], edge["visits"] = child, packed.features[step["byte_column"]], 0
        edge["earlier"] = level - 1
        while edge["earlier"] > 0 and edges[edge["earlier"]]["feature"] != edge["feature"]:
            edge["earlier"] -= 1
        _pass_rows(step, side, bins[step["byte_column"]], path.passed[edge["earlier"]], path.passed[level])
        is_leaf = packed.steps[child]["left"] == child
        _descend(path, level, shares[child], quadrature[0], packed.values[child] if is_leaf else 0.0)


@kernel
def add_contributions(
    matrix: Array, packed: PackedTrees, trees: Array, shares: Array, quadrature: Array, out: Array
) -> None:
    """Add the SHAP values of `trees`, of dtype `TREE`, for `matrix` to `out`. Both have shape (features, rows).

    `shares` has each node's share of its parent's cover. `quadrature` has a row of points and a row of weights.
    """
    levels, rows = trees["depth"].max() + 1, matrix.shape[1]
    shape = levels, quadrature.shape[1], _BLOCK
    path = _Path(
        np.zeros(levels, _PATH_EDGE), np.ones((levels, _BLOCK), np.uint8), np.ones(shape), np.zeros(shape)
    )
    path.edges[0]["kept"] = 1.0
    bins = np.zeros((len(packed.features), _BLOCK), np.uint8)
    for start in range(0, rows, _BLOCK):
        size, gains = min(_BLOCK, rows - start), np.zeros((len(out), _BLOCK))
        bin_block(matrix, start, size, packed, bins)
        for tree in trees:
            _add_tree(tree["root"], bins, packed, shares, quadrature, path, gains)
        for feature in range(len(out)):
            for i in range(size):
                out[feature, start + i] += gains[feature, i]


@kernel
def expected_value(packed: PackedTrees, trees: Array, shares: Array) -> float:
    """Return the sum of the trees' leaf values, each weighted by its leaf's share of the cover."""
    total = 0.0
    for tree in trees:
        reach = np.ones(tree["size"])
        for index in range(tree["size"]):
            node = tree["root"] + index
            left = np.int64(packed.steps[node]["left"])
            if left == node:
                total += reach[index] * packed.values[node]
            else:
                for child in range(left, left + 2):
                    reach[child - tree["root"]] = reach[index] * shares[child]
    return total
