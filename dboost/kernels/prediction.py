"""Adding the values of fitted trees to scores.

Encoded values are first binned by the trees' own thresholds into *byte columns*, as in training. A feature has
one of those, or more if the trees have over 254 thresholds for it. `trees` has the dtype `TREE`.
Either all of those have vector leaves, which `leaves` holds, or none has, and `leaves` is None.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.binning import FEW_THRESHOLDS, bin_by_few_thresholds, bin_values
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.sparse import Entries, bin_of
from dboost.kernels.vector_leaves import LeafVectors, add_vectors

LARGEST = sys.float_info.max
BLOCK = 1024
"""This many rows go down a tree together."""
MOST_SWEPT_NODES = 256
_LANES = 128  # A sweep covers a multiple of this many rows, so that no vector is left over.
_LEAST_SWEPT_ROWS, _GATHERED_ROWS = 32, 64
_VECTOR_TREES = 32  # A block's rows go down this many trees before their vectors are added.

STEP = np.dtype(
    [
        ("goes_right", "u8", 4),  # A bit for each bin. A leaf has none set.
        ("byte_column", "u4"),
        ("left", "u4"),  # Counted from the first tree's root. A leaf is its own left child.
        ("on_numbers", "?"),  # If so, a bin goes right exactly when ``uint8(bin - shift) > limit``.
        ("shift", "u1"),
        ("limit", "u1"),
    ],
    align=True,
)

TREE = np.dtype([("root", "u4"), ("size", "u4"), ("depth", "u4"), ("output", "u4"), ("swept", "u4")])


class PackedTrees(NamedTuple):
    """All the trees of a model, with their nodes one after the other."""

    features: Array  # The feature of each byte column.
    thresholds: Array  # Each byte column has a row of 256, as `bin_values` takes them.
    steps: Array  # Each node has one `STEP`.
    values: Array  # What each node adds to the score if it is a leaf.


@inline
def bin_block(matrix: Array, start: int, size: int, packed: PackedTrees, bins: Array) -> None:
    """Bin some rows of `matrix`, of shape (features, rows), into `bins`, of shape (byte columns, rows or more)."""
    for byte_column in range(len(bins)):
        values = matrix[packed.features[byte_column], start : start + size]
        thresholds = packed.thresholds[byte_column]
        if thresholds[FEW_THRESHOLDS] == np.inf:
            bin_by_few_thresholds(values, thresholds, bins[byte_column])
        else:
            bin_values(values, thresholds, bins[byte_column].reshape(-1, 1), 0)


@inline
def goes_right(step: Any, code: int) -> Any:
    return (step["goes_right"][np.uint64(code) >> np.uint64(6)] >> np.uint64(code & 63)) & np.uint64(1)


@inline
def _walk_tree(bins: Array, size: int, tree: Any, steps: Array, at: Array) -> None:
    for i in range(size):
        at[i] = tree["root"]
    for _ in range(tree["depth"]):
        for i in range(size):
            step = steps[at[i]]
            at[i] = np.uint64(step["left"]) + goes_right(step, bins[step["byte_column"], i])


@inline
def _sweep_tree(bins: Array, size: int, tree: Any, steps: Array, at: Array) -> None:
    """Try every split on every row. For a small tree that beats a walk, because it takes 32 rows at once."""
    for i in range(size):
        at[i] = 0
    for node in range(tree["size"]):
        step = steps[tree["root"] + node]
        here, left, codes = np.uint8(node), np.uint8(step["left"] - tree["root"]), bins[step["byte_column"]]
        shift, limit = step["shift"], step["limit"]
        if step["on_numbers"]:
            for i in range(size):
                child = np.uint8(left + np.uint8(np.uint8(codes[i] - shift) > limit))
                at[i] = max(at[i], np.uint8(child * np.uint8(at[i] == here)))
        elif left != here:
            for i in range(size):
                child = np.uint8(left + goes_right(step, codes[i]))
                at[i] = max(at[i], np.uint8(child * np.uint8(at[i] == here)))


@inline
def _blank_bins(packed: PackedTrees, rows: int) -> Array:
    return np.zeros((len(packed.features), BLOCK if rows >= _LEAST_SWEPT_ROWS else rows), np.uint8)


@kernel
def _add_block(
    bins: Array,
    start: int,
    size: int,
    packed: PackedTrees,
    trees: Array,
    leaves: LeafVectors | None,
    scores: Array,
) -> None:
    if leaves is None:
        _add_values(bins, start, size, packed, trees, scores)
    else:
        for first in range(0, len(trees), _VECTOR_TREES):
            nodes = _find_leaves(bins, size, packed, trees[first : first + _VECTOR_TREES])
            add_vectors(nodes, leaves, scores, start)


@inline
def _find_leaves(bins: Array, size: int, packed: PackedTrees, trees: Array) -> Array:
    """Return the node in which each row ends, in the shape (trees, rows)."""
    near, nodes = np.empty(BLOCK, np.uint8), np.empty((len(trees), size), np.uint32)
    for number, tree in enumerate(trees):
        if tree["swept"] and size >= _LEAST_SWEPT_ROWS:
            _sweep_tree(bins, size + -size % _LANES, tree, packed.steps, near)
            for i in range(size):
                nodes[number, i] = tree["root"] + near[i]
        else:
            _walk_tree(bins, size, tree, packed.steps, nodes[number])
    return nodes


@inline
def _add_values(bins: Array, start: int, size: int, packed: PackedTrees, trees: Array, scores: Array) -> None:
    near, far = np.empty(BLOCK, np.uint8), np.empty(size, np.uint32)
    for tree in trees:
        own = scores[tree["output"], start : start + size]
        if tree["swept"] and size >= _LEAST_SWEPT_ROWS:
            _sweep_tree(bins, size + -size % _LANES, tree, packed.steps, near)
            values = packed.values[tree["root"] :]
            for i in range(size):
                own[i] += values[near[i]]
        else:
            _walk_tree(bins, size, tree, packed.steps, far)
            for i in range(size):
                own[i] += packed.values[far[i]]


@kernel
def add_trees(
    matrix: Array, packed: PackedTrees, trees: Array, leaves: LeafVectors | None, scores: Array
) -> None:
    """Add the trees' values for `matrix`, of shape (features, rows), to `scores`, of shape (outputs, rows)."""
    rows = scores.shape[1]
    bins = _blank_bins(packed, rows)
    for start in range(0, rows, BLOCK):
        bin_block(matrix, start, min(BLOCK, rows - start), packed, bins)
        _add_block(bins, start, min(BLOCK, rows - start), packed, trees, leaves, scores)


@kernel
def add_trees_sparse(
    entries: Entries, packed: PackedTrees, trees: Array, leaves: LeafVectors | None, scores: Array
) -> None:
    """Add the trees' values as `add_trees` does, for a sparse matrix whose chosen columns are the features."""
    rows, byte_columns = scores.shape[1], len(packed.features)
    bins = _blank_bins(packed, rows)
    zeros, following = np.empty(byte_columns, np.uint8), np.full(byte_columns, -1)
    for byte_column, feature in enumerate(packed.features):
        zeros[byte_column] = bin_of(0.0, packed.thresholds[byte_column])
        bins[byte_column].fill(zeros[byte_column])
        if byte_column != feature:  # Byte column f is feature f's first, and its others are chained to it.
            following[byte_column], following[feature] = following[feature], byte_column
    for start in range(0, rows, BLOCK):
        size = min(BLOCK, rows - start)
        for undoing in (False, True):
            for i in range(size):
                for entry in range(entries.starts[start + i], entries.starts[start + i + 1]):
                    byte_column, value = int(entries.chosen[entries.positions[entry]]), entries.values[entry]
                    while byte_column >= 0:
                        bins[byte_column, i] = (
                            zeros[byte_column] if undoing else bin_of(value, packed.thresholds[byte_column])
                        )
                        byte_column = following[byte_column]
            if not undoing:
                _add_block(bins, start, size, packed, trees, leaves, scores)


@kernel
def gather_columns(array: Array, first_row: int, positions: Any, matrix: Array) -> None:
    """Copy some columns of a (rows, columns) array into the rows of `matrix`."""
    # Where a row is contiguous, only a few at a time stay in the cache while their columns are picked out.
    step = _GATHERED_ROWS if array.strides[0] > array.strides[1] else BLOCK
    for start in range(0, matrix.shape[1], step):
        for feature in range(len(positions)):
            for row in range(start, min(start + step, matrix.shape[1])):
                value = array[np.uint64(first_row + row), np.uint64(positions[feature])]
                matrix[feature, np.uint64(row)] = value
