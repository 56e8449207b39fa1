"""The nodes of one round's trees, and the order in which they are split."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.splitting import NODE, Rules, make_children
from dboost.learning.randomness import stream
from dboost.params import Learning


class Frontier:
    def __init__(self, learning: Learning, outputs: int, number: int) -> None:
        self._max_depth = learning.max_depth or np.iinfo(np.int32).max
        self._min_rows = 2 * learning.min_samples_leaf
        self._table = np.zeros(128 * outputs, NODE)
        self.nodes = self._table[:outputs]
        self.roots = np.arange(outputs)
        self.nodes["output"] = self.roots
        self.nodes["path"] = [
            stream("tree", learning.random_state, number, output) for output in range(outputs)
        ]
        self.nodes["feature"] = self.nodes["slot"] = -1

    def waiting(self) -> Array:
        """The nodes whose split is found and not yet made, most urgent first."""
        return np.flatnonzero((self.nodes["feature"] >= 0) & (self.nodes["left"] == 0))

    def split(self, parents: Array, rules: Rules) -> Array:
        """Returns the children, with shape (parents, 2)."""
        first, stop = len(self.nodes), len(self.nodes) + 2 * len(parents)
        if stop > len(self._table):
            self._table = np.concatenate([self._table, np.zeros(stop, NODE)], dtype=NODE)
        self.nodes = self._table[:stop]
        make_children(self.nodes, parents, first, rules)
        return np.arange(first, stop).reshape(-1, 2)

    def children_may_split(self, parents: Array) -> Array:
        """Whether splitting each of these nodes calls for more histograms."""
        left, everything = self.nodes["left_sums"][parents, 2], self.nodes["sums"][parents, 2]
        larger = np.maximum(left, everything - left)
        return (self.nodes["depth"][parents] + 1 < self._max_depth) & (larger >= self._min_rows)  # type: ignore[no-any-return]
