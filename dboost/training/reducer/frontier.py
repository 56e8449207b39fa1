"""The nodes of one round's trees, and the order in which they are split."""

import numpy as np

from dboost.kernels.cells import COUNT
from dboost.kernels.jit import Array
from dboost.kernels.pruning import choose_best_first, settle
from dboost.kernels.splitting import NODE, SplitParams, make_children
from dboost.learning.randomness import stream
from dboost.training.protocol.fit_spec import FitSpec

_MARGIN = 0.9


class Frontier:
    def __init__(self, spec: FitSpec, number: int, likely_gain: float) -> None:
        """Best-first growth puts off splits under `likely_gain`. That changes its cost, never its trees."""
        self._likely_gain = likely_gain
        self._params = params = spec.params
        outputs, bound = spec.objective.outputs, spec.boosting.largest_step
        self._max_depth = params.max_depth or np.iinfo(np.int32).max
        self._min_rows = 2 * params.min_samples_leaf
        self._table = np.zeros(128 * outputs, NODE)
        self.nodes = self._table[:outputs]
        self.roots = np.arange(outputs)
        self.nodes["output"] = self.roots
        self.nodes["path"] = [stream("tree", params.random_state, number, x) for x in range(outputs)]
        self.nodes["lowest"], self.nodes["highest"] = -bound, bound
        self.nodes["feature"] = self.nodes["slot"] = -1

    def waiting(self) -> Array:
        """The nodes to split next, most urgent first.

        Best-first growth splits all that it would if their children gained nothing. Some turn out not to be
        kept, but the tree takes about as many passes as it is deep.
        """
        chosen = self._chosen()
        waiting: Array = chosen[self.nodes["left"][chosen] == 0]
        likely = waiting[self.nodes["gain"][waiting] >= self._likely_gain]
        return likely if len(likely) else waiting

    def _chosen(self) -> Array:
        if self._params.max_leaves is None:
            return np.flatnonzero(self.nodes["feature"] >= 0)
        return choose_best_first(self.nodes, len(self.roots), self._params.max_leaves)

    def least_gain(self) -> float:
        """A guess at the least gain that the next round's trees will keep."""
        gains = self.nodes["gain"][self._chosen()]
        is_full = len(gains) == ((self._params.max_leaves or 0) - 1) * len(self.roots)
        return _MARGIN * float(gains.min()) if is_full else -np.inf

    def settle(self) -> tuple[Array, Array]:
        """Mark the splits that the finished trees keep. Also map each node to itself, or if cut off to its leaf."""
        keeps_split = np.zeros(len(self.nodes), bool)
        keeps_split[self._chosen()] = True
        least_gain = self._params.min_split_gain if self._params.prune else -np.inf
        return keeps_split, settle(self.nodes, keeps_split, least_gain)

    def split(self, parents: Array, features: Array, rules: SplitParams) -> Array:
        """Split these nodes and return their children, in an array of shape (parents, 2)."""
        first, stop = len(self.nodes), len(self.nodes) + 2 * len(parents)
        if stop > len(self._table):
            self._table = np.concatenate([self._table, np.zeros(stop, NODE)], dtype=NODE)
        self.nodes = self._table[:stop]
        make_children(self.nodes, parents, first, features, rules)
        return np.arange(first, stop).reshape(-1, 2)

    def children_may_split(self, parents: Array) -> Array:
        """Whether splitting each of these nodes calls for more histograms."""
        left, everything = self.nodes["left_sums"][parents, COUNT], self.nodes["sums"][parents, COUNT]
        larger = np.maximum(left, everything - left)
        return (self.nodes["depth"][parents] + 1 < self._max_depth) & (larger >= self._min_rows)  # type: ignore[no-any-return]
