"""Laying fitted trees out for the kernels of `dboost.kernels.prediction`."""

from collections.abc import Sequence

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST, MOST_SWEPT_NODES, STEP, TREE, PackedTrees
from dboost.model.tree import Tree

BINS_ABOVE = np.packbits(np.arange(256) > np.arange(256)[:, None], axis=1, bitorder="little").view("<u8")
"""Row b is a mask of four uint64, with a bit set for every bin above b."""

_MOST_THRESHOLDS = 254  # One byte column holds this many.
# What a row pays for each split of a swept tree, in units of one level of a walk.
_NUMBER_SWEEP_COST, _CATEGORY_SWEEP_COST = 1 / 40, 2 / 3


def lay_out(rounds: Sequence[Sequence[Tree]], categorical: Array) -> tuple[Array, PackedTrees, Array]:
    """Return the used features, the packed trees, which number those from 0, and a `TREE` record for each tree."""
    trees = [tree for own in rounds for tree in own]
    nodes = np.concatenate([tree.nodes for tree in trees])
    sizes = [len(tree.nodes) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    is_split = nodes["left"] > 0
    used, features = np.unique(nodes["feature"] * is_split, return_inverse=True)
    on_categories = is_split & categorical[nodes["feature"] * is_split]
    on_numbers = is_split & ~on_categories
    at_threshold = on_numbers & (nodes["threshold"] < LARGEST)

    steps, last_left = np.zeros(len(nodes), STEP), np.full(len(nodes), 255)
    steps["byte_column"] = features
    owners, thresholds, steps["byte_column"][at_threshold], last_left[at_threshold] = _make_byte_columns(
        features[at_threshold], nodes["threshold"][at_threshold], len(used)
    )
    thresholds[np.flatnonzero(categorical[used]), :_MOST_THRESHOLDS] = np.arange(_MOST_THRESHOLDS) + 0.5
    steps["left"] = np.where(is_split, nodes["left"] + np.repeat(roots, sizes), np.arange(len(nodes)))
    steps["goes_right"] = nodes["goes_right"] * on_categories[:, None] | BINS_ABOVE[last_left]
    steps["on_numbers"], steps["shift"] = on_numbers, nodes["goes_right"][:, 0] & on_numbers
    steps["goes_right"][:, 0] |= steps["shift"]
    steps["limit"] = last_left - steps["shift"]

    table = np.empty(len(trees), TREE)
    table["root"], table["size"], table["depth"] = roots, sizes, [tree.depth for tree in trees]
    table["output"] = [output for own in rounds for output in range(len(own))]
    costs = np.add.reduceat(_NUMBER_SWEEP_COST * on_numbers + _CATEGORY_SWEEP_COST * on_categories, roots)
    table["swept"] = (table["size"] <= MOST_SWEPT_NODES) & (costs < table["depth"])
    return used, PackedTrees(owners, thresholds, steps, nodes["value"].copy()), table


def _make_byte_columns(features: Array, cuts: Array, count: int) -> tuple[Array, Array, Array, Array]:
    """Return each byte column's feature and thresholds, and each cut's byte column and highest bin that goes left.

    The first byte column of feature f is byte column f.
    """
    distinct, of_cut = np.unique(features + 1j * cuts, return_inverse=True)  # Sorts by feature, then by cut.
    owners = distinct.real.astype(np.int64)
    turns, ranks = np.divmod(np.arange(len(owners)) - np.searchsorted(owners, owners), _MOST_THRESHOLDS)
    opens = (turns > 0) & (ranks == 0)
    byte_columns = np.where(turns > 0, count - 1 + np.cumsum(opens), owners)
    thresholds = np.full((count + opens.sum(), 256), np.inf)
    thresholds[byte_columns, ranks] = distinct.imag
    column_features = np.concatenate([np.arange(count), owners[opens]])
    return column_features, thresholds, byte_columns[of_cut], ranks[of_cut] + 1
