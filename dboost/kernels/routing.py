"""Moving a page's rows down the trees of one round.

`bins` has shape (tiles, rows, width): feature f is column f % width of tile f // width. `node_ids` has shape
(outputs, rows) and holds 2 * node + 1 for a row that the round's histograms leave out, else 2 * node. Nodes
are numbered across all the round's trees, and the root of output k is node k.
"""

import numpy as np

from dboost.kernels.intrinsics import prefetch
from dboost.kernels.jit import Array, kernel

_ONE = np.uint64(1)


@kernel
def route(bins: Array, node_ids: Array, features: Array, lefts: Array, goes_right: Array, steps: int) -> None:
    """Move every row down `steps` levels.

    By node: `lefts` is the left child, which the right one follows, and `goes_right` has a bit for each bin
    in four words. A leaf is its own left child and has no bit set.
    """
    _, rows, width = bins.shape
    cells = bins.reshape(-1)
    starts = np.empty(len(features), np.int64)
    for node in range(len(features)):
        starts[node] = features[node] // width * rows * width + features[node] % width
    for output in range(len(node_ids)):
        for _ in range(steps):
            for row in range(rows):
                node_id = np.uint64(node_ids[output, row])
                at = node_id >> _ONE
                position = starts[at] + row * width
                prefetch(cells, position + 2048)
                value = np.uint64(cells[np.uint64(position)])
                right = (goes_right[at, value >> np.uint64(6)] >> (value & np.uint64(63))) & _ONE
                node_ids[output, row] = ((np.uint64(lefts[at]) + right) << _ONE) | (node_id & _ONE)


@kernel
def add_values(scores: Array, node_ids: Array, values: Array) -> None:
    """Add the value of each row's node to its score."""
    for output in range(len(node_ids)):
        for row in range(node_ids.shape[1]):
            scores[output, row] += values[np.uint64(node_ids[output, row]) >> _ONE]


@kernel
def start_at_roots(node_ids: Array, weights: Array) -> None:
    """Put every row in its tree's root, and mark the rows of weight zero to be left out of histograms."""
    for output in range(len(node_ids)):
        for row in range(len(weights)):
            node_ids[output, row] = 2 * output + (weights[row] == 0.0)
