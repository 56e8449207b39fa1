"""From a round's nodes to the model's trees, and from those back to routing over bins."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pruning import write_trees
from dboost.kernels.routing import Routing
from dboost.kernels.splitting import NODE
from dboost.kernels.vector_leaves import LeafVectors
from dboost.model.encodings import Encoding, identity_of
from dboost.model.packed_trees import BINS_ABOVE
from dboost.model.tree import TREE_NODE, Tree, vectors_of
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import RoundUpdate


def to_trees(
    nodes: Array,
    keeps_split: Array,
    values: Array | LeafVectors,
    layout: BinLayout,
    features: Array,
    hessian_step: float,
) -> tuple[Tree, ...]:
    """Make the model's trees of a round's nodes. Each tree's nodes are numbered breadth first."""
    if isinstance(values, LeafVectors):
        numbered = to_trees(nodes, keeps_split, values.of_node * 1.0, layout, features, hessian_step)
        return tuple(_with_vectors(tree.nodes, values.vectors) for tree in numbered)
    roots = np.count_nonzero(nodes["depth"] == 0)
    table = np.zeros(roots + 2 * np.count_nonzero(keeps_split), TREE_NODE)
    starts = np.zeros(roots + 1, np.int64)
    write_trees(nodes, keeps_split, values, features, layout.upper_edges, hessian_step, table, starts)
    return tuple([Tree(table[start:stop]) for start, stop in pairwise(starts.tolist())])


def _with_vectors(nodes: Array, vectors: Array) -> Tree:
    """Make a tree of nodes whose values are the numbers of their vectors."""
    own = vectors[nodes["value"][nodes["left"] == 0].astype(np.intp)]
    nodes["value"] = 0.0
    return Tree(nodes, own)


class ForeignTreeError(Exception):
    """A tree splits on a feature, or at a threshold, that the pages do not have."""


def _bins_by_edge(layout: BinLayout, feature: int) -> dict[float, int]:
    edges = layout.upper_edges[layout.offsets[feature] + 1 : layout.offsets[feature + 1]]
    return {edge: index for index, edge in enumerate(edges.tolist(), 1)}


class TreeConverter:
    """Turns a model's trees into updates for pages that were binned as its own were."""

    def __init__(self, encodings: Sequence[Encoding], layout: BinLayout) -> None:
        ours = {identity_of(encoding): index for index, encoding in enumerate(layout.encodings)}
        self._layout = layout
        self._features = np.array([ours.get(identity_of(encoding), -1) for encoding in encodings])
        self._bins = cache(partial(_bins_by_edge, layout))

    def update(self, trees: Sequence[Tree]) -> RoundUpdate:
        """Convert one round's trees. The roots are numbered first, and then each tree's other nodes in turn."""
        sizes = np.array([len(tree.nodes) - 1 for tree in trees])
        roots = np.cumsum(sizes + 1) - sizes - 1
        order = np.concatenate([roots, np.delete(np.arange(sizes.sum() + len(trees)), roots)])
        fitted = np.concatenate([tree.nodes for tree in trees])[order]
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
        last_left = np.array([self._bins(feature).get(threshold, -1) for feature, threshold in cuts], np.intp)
        if (last_left < 0).any():
            raise ForeignTreeError
        nodes["goes_right"][on_numbers] |= BINS_ABOVE[last_left]
        leaves = (found := vectors_of(trees)) and found._replace(of_node=found.of_node[order])
        depth = max(tree.depth for tree in trees)
        return RoundUpdate(Routing.of(nodes), depth, fitted["value"].copy(), leaves)
