"""The nodes of one round's trees, and the order in which they are split."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.levels import FILLED, LevelLimits, split_level
from dboost.kernels.pruning import choose_best_first, settle
from dboost.kernels.splitting import NODE, SplitParams
from dboost.training.protocol.fit_spec import FitSpec

_MARGIN = 0.9


class Frontier:
    def __init__(self, spec: FitSpec, root_paths: Array, likely_gain: float, batch: int, slots: int) -> None:
        """Best-first growth puts off splits under `likely_gain`. That changes its cost, never its trees."""
        self._params = params = spec.params
        trees, bound = spec.trees, spec.boosting.largest_step
        self._limits = LevelLimits(params.max_depth or 2**31 - 1, float(likely_gain), max(2, batch), slots)
        self._trees, self._table = trees, np.zeros(128 * trees, NODE)
        self.nodes = self._table[:trees]
        self.nodes["output"] = roots = np.arange(trees)
        self.nodes["path"] = root_paths
        self.nodes["lowest"], self.nodes["highest"] = -bound, bound
        self.nodes["feature"] = self.nodes["slot"] = -1
        self.nodes["slot"][:slots] = roots[:slots]
        self.root_fills = np.full((trees, 3), -1)
        self.root_fills[:, FILLED] = roots

    def split(self, features: Array, rules: SplitParams) -> Array | None:
        """Split the most urgent nodes, and return the fills that their children need, or None if none waits.

        Best-first growth splits all that it would if their children gained nothing. Some turn out not to be
        kept, but the tree takes about as many passes as it is deep.
        """
        count = len(self.nodes)
        if 2 * count + self._trees > len(self._table):  # There is always room for every leaf's children.
            self._table = np.zeros(4 * count, NODE)
            self._table[:count] = self.nodes
        grown, fills = split_level(self._table, count, self._chosen(), features, rules, self._limits)
        self.nodes = self._table[:grown]
        return fills if grown > count else None

    def _chosen(self) -> Array:
        if self._params.max_leaves is None:
            return (self.nodes["feature"] >= 0).nonzero()[0]
        return choose_best_first(self.nodes, self._trees, self._params.max_leaves)

    def least_gain(self) -> float:
        """A guess at the least gain that the next round's trees will keep."""
        if self._params.max_leaves is None:
            return -np.inf
        gains = self.nodes["gain"][self._chosen()]
        is_full = len(gains) == (self._params.max_leaves - 1) * self._trees
        return _MARGIN * float(gains.min()) if is_full else -np.inf

    def settle(self) -> tuple[Array, Array]:
        """Mark the splits that the finished trees keep, and map each pruned node to the leaf above it."""
        keeps_split = np.zeros(len(self.nodes), bool)
        keeps_split[self._chosen()] = True
        least_gain = self._params.min_split_gain if self._params.prune else -np.inf
        return keeps_split, settle(self.nodes, keeps_split, least_gain)
