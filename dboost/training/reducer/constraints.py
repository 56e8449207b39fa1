"""Which features a node may split on, and in which direction."""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.splitting import SPLIT_FEATURE
from dboost.learning.randomness import choose_features
from dboost.params import TreeParams
from dboost.training.protocol.bin_layout import BinLayout

_TREE_SALT = np.uint64(0x7EE5)


class Constraints:
    """Holds a fit's monotone and interaction constraints by feature, where the parameters name them by column."""

    def __init__(self, params: TreeParams, layout: BinLayout) -> None:
        directions: Mapping[str, int] = params.monotone_constraints or {}
        self.features = np.zeros(len(layout), SPLIT_FEATURE)
        self.features["start"], self.features["stop"] = layout.offsets[:-1], layout.offsets[1:]
        self.features["categorical"], self.features["large"] = layout.categorical, layout.large_categories
        self.features["direction"] = [directions.get(encoding.columns[0], 0) for encoding in layout.encodings]
        self.members = None
        """Shape (sets, features): the features that lie wholly in each set that may interact."""
        if (sets := params.interaction_constraints) is not None:
            rest = set(layout.columns).difference(*sets)
            self.members = np.array([_within(layout, names) for names in (*map(set, sets), rest)])


def _within(layout: BinLayout, names: Set[str]) -> Iterable[bool]:
    return [names >= set(encoding.columns) for encoding in layout.encodings]


class FeatureChoice:
    """One round's column sampling, within the interaction constraints."""

    def __init__(self, params: TreeParams, constraints: Constraints, roots: Array) -> None:
        self._share, self._members = params.colsample_bynode, constraints.members
        everything = np.ones((len(roots), len(constraints.features)), bool)
        self._of_tree = choose_features(roots["path"] ^ _TREE_SALT, everything, params.colsample_bytree)

    def allowed(self, nodes: Array, ids: Array) -> Array:
        """Mark the features that each of these nodes may split on. The result has shape (ids, features)."""
        allowed = self._of_tree[nodes["output"][ids]]
        if self._members is not None:
            allowed &= self._open_sets(nodes, ids, self._members) @ self._members
        return choose_features(nodes["path"][ids], allowed, self._share)

    @staticmethod
    def _open_sets(nodes: Array, ids: Array, members: Array) -> Array:
        """For each node, mark the interaction sets that hold every feature on its path from the root."""
        sets = np.ones((len(ids), len(members)), bool)
        while (below := nodes["depth"][ids] > 0).any():
            ids = np.where(below, nodes["parent"][ids], ids)
            sets &= members.T[nodes["feature"][ids]] | ~below[:, None]
        return sets
