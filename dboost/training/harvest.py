"""From a round's nodes to the model's trees."""

import numpy as np

from dboost.kernels.histograms import COUNT, HESSIAN
from dboost.kernels.jit import Array
from dboost.model.tree import TREE_NODE, Tree
from dboost.training.layout import Layout

_MISSING_BIT = np.array([1, 0, 0, 0], np.uint64)


def harvest(nodes: Array, values: Array, layout: Layout, hessian_step: float) -> tuple[Tree, ...]:
    """Number each tree's nodes breadth first, whatever the order in which they were made."""
    levels = [np.flatnonzero(nodes["depth"] == 0)]
    while len(lefts := nodes["left"][levels[-1]]):
        levels.append((lefts[lefts > 0, None] + (0, 1)).ravel())
    order = np.concatenate(levels)
    order = order[np.argsort(nodes["output"][order], kind="stable")]
    grown = nodes[order]
    is_split = grown["left"] > 0
    features = grown["feature"] * is_split
    on_categories = layout.categorical[features] & is_split

    table = np.zeros(len(order), TREE_NODE)
    table["feature"], table["gain"], table["value"] = features, grown["gain"] * is_split, values[order]
    table["cover"], table["count"] = grown["sums"][:, HESSIAN] * hessian_step, grown["sums"][:, COUNT]
    edges = layout.upper_edges[layout.offsets[features] + grown["last_left"] * is_split]
    table["threshold"] = np.where(on_categories, 0.0, edges)
    sets = grown["goes_right"] * is_split[:, None]
    table["goes_right"] = np.where(on_categories[:, None], sets, sets & _MISSING_BIT)

    starts = np.flatnonzero(grown["depth"] == 0)
    splits_before = np.cumsum(is_split) - is_split
    table["left"] = is_split * (2 * (splits_before - splits_before[starts][grown["output"]]) + 1)
    return tuple(Tree(part) for part in np.split(table, starts[1:]))
