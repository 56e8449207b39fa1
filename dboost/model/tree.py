"""One fitted tree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.vector_leaves import LeafVectors

TREE_NODE = np.dtype(
    [
        ("left", "i4"),  # 0 for a leaf. The right child follows the left.
        ("feature", "i4"),
        ("threshold", "f8"),  # Numbers up to it go left.
        ("goes_right", "u8", 4),  # Bit 0 is for a missing value, and bit c + 1 for the category of code c.
        ("value", "f8"),  # What the node adds to the score as a leaf, the learning rate included.
        ("gain", "f8"),
        ("cover", "f8"),  # The sum of hessians.
        ("count", "i8"),
    ]
)


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes stand in breadth-first order, so the children of the k-th split are nodes 2k + 1 and 2k + 2."""

    nodes: Array
    vectors: Array | None = None
    """In a tree that serves all outputs, what its leaves add, as float32 of shape (leaves, outputs)."""

    @property
    def splits(self) -> Array:
        return self.nodes[self.nodes["left"] > 0]

    def renumbered(self, features: Array) -> "Tree":
        """Return the same tree with ``features[f]`` in place of feature f."""
        nodes = self.nodes.copy()
        nodes["feature"] = features[nodes["feature"]] * (nodes["left"] > 0)
        return Tree(nodes, self.vectors)

    def by_output(self) -> list["Tree"]:
        """Return a tree of plain values for each output that this one serves."""
        if self.vectors is None:
            return [self]
        nodes = np.tile(self.nodes, (self.vectors.shape[1], 1))
        nodes["value"][:, self.nodes["left"] == 0] = self.vectors.T
        return list(map(Tree, nodes))

    @property
    def depth(self) -> int:
        depth, node = 0, len(self.nodes) - 1
        parents = np.flatnonzero(self.nodes["left"])
        while node:
            depth, node = depth + 1, parents[(node - 1) // 2]
        return depth


def vectors_of(trees: Sequence[Tree]) -> LeafVectors | None:
    """Return the trees' vector leaves, if any, for their nodes laid end to end. Other nodes get any line."""
    if not (vectors := [tree.vectors for tree in trees if tree.vectors is not None]):
        return None
    has_vector = np.concatenate([(tree.nodes["left"] == 0) & (tree.vectors is not None) for tree in trees])
    return LeafVectors(np.maximum(np.cumsum(has_vector, dtype=np.int32) - 1, 0), np.concatenate(vectors))


def missing_goes_right(nodes: Array) -> Array:
    return np.asarray(nodes["goes_right"][..., 0] & 1, bool)


def codes_apart_from_missing(node: Array, categories: int) -> Array:
    """Return the codes that a split on this many categories sends the other way than a missing value."""
    bits = np.unpackbits(node["goes_right"].astype("<u8").view(np.uint8), bitorder="little")
    return np.flatnonzero(bits[1 : 1 + categories] != bits[0])
