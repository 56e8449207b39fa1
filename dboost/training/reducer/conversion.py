"""From a round's nodes to the model's trees, and from those back to routing over bins."""

from collections.abc import Sequence

import numpy as np

from dboost.kernels.cells import COUNT, HESSIAN
from dboost.kernels.jit import Array
from dboost.kernels.splitting import NODE
from dboost.model.encodings import Encoding, identity_of
from dboost.model.packed_trees import BINS_ABOVE
from dboost.model.tree import TREE_NODE, Tree
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import RoundUpdate, Routing

_MISSING_BIT = np.array([1, 0, 0, 0], np.uint64)


def to_trees(
    nodes: Array, keeps_split: Array, values: Array, layout: BinLayout, hessian_step: float
) -> tuple[Tree, ...]:
    """Make the model's trees of a round's nodes. Each tree's nodes are numbered breadth first."""
    levels, final_lefts = [np.flatnonzero(nodes["depth"] == 0)], nodes["left"] * keeps_split
    while len(lefts := final_lefts[levels[-1]]):
        levels.append((lefts[lefts > 0, None] + (0, 1)).ravel())
    order = np.concatenate(levels)
    order = order[np.argsort(nodes["output"][order], kind="stable")]
    grown, is_split = nodes[order], keeps_split[order]
    features = grown["feature"] * is_split
    on_categories = layout.categorical[features] & is_split

    table = np.zeros(len(order), TREE_NODE)
    table["feature"], table["value"] = features, values[order]
    table["gain"] = np.where(is_split, grown["gain"], 0)
    table["cover"], table["count"] = grown["sums"][:, HESSIAN] * hessian_step, grown["sums"][:, COUNT]
    edges = layout.upper_edges[layout.offsets[features] + grown["last_left"] * is_split]
    table["threshold"] = np.where(on_categories, 0.0, edges)
    sets = grown["goes_right"] * is_split[:, None]
    table["goes_right"] = np.where(on_categories[:, None], sets, sets & _MISSING_BIT)

    starts = np.flatnonzero(grown["depth"] == 0)
    splits_before = np.cumsum(is_split) - is_split
    table["left"] = is_split * (2 * (splits_before - splits_before[starts][grown["output"]]) + 1)
    return tuple(Tree(part) for part in np.split(table, starts[1:]))


class ForeignTreeError(Exception):
    """A tree splits on a feature, or at a threshold, that the pages do not have."""


class TreeConverter:
    """Turns a model's trees into updates for pages that were binned as its own were."""

    def __init__(self, encodings: Sequence[Encoding], layout: BinLayout) -> None:
        ours = {identity_of(encoding): index for index, encoding in enumerate(layout.encodings)}
        self._layout = layout
        self._features = np.array([ours.get(identity_of(encoding), -1) for encoding in encodings])
        self._bins = [
            {edge: index for index, edge in enumerate(edges[1:].tolist(), 1)}
            for edges in np.split(layout.upper_edges, layout.offsets[1:-1])
        ]

    def update(self, trees: Sequence[Tree]) -> RoundUpdate:
        """Convert one round's trees. The roots are numbered first, and then each tree's other nodes in turn."""
        fitted = np.concatenate([*(tree.nodes[:1] for tree in trees), *(tree.nodes[1:] for tree in trees)])
        sizes = np.array([len(tree.nodes) - 1 for tree in trees])
        shifts = len(trees) - 1 + np.cumsum(sizes) - sizes
        nodes, is_split = np.zeros(len(fitted), NODE), fitted["left"] > 0
        nodes["left"] = is_split * (fitted["left"] + np.concatenate([shifts, np.repeat(shifts, sizes)]))
        nodes["feature"] = self._features[fitted["feature"]] * is_split
        nodes["goes_right"] = fitted["goes_right"]
        if (nodes["feature"] < 0).any():
            raise ForeignTreeError
        on_numbers = np.flatnonzero(is_split & ~self._layout.categorical[nodes["feature"]])
        features, thresholds = nodes["feature"][on_numbers].tolist(), fitted["threshold"][on_numbers].tolist()
        cuts = zip(features, thresholds, strict=True)
        last_left = np.array([self._bins[feature].get(threshold, -1) for feature, threshold in cuts], np.intp)
        if (last_left < 0).any():
            raise ForeignTreeError
        nodes["goes_right"][on_numbers] |= BINS_ABOVE[last_left]
        return RoundUpdate(Routing.of(nodes), max(tree.depth for tree in trees), fitted["value"].copy())
