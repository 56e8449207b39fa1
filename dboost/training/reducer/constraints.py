"""Which features a node may split on, and in which direction."""

from collections.abc import Iterable, Mapping, Set

import numpy as np

from dboost.kernels.feature_choice import FeatureChoice, choose_for_trees
from dboost.kernels.jit import Array
from dboost.kernels.splitting import SPLIT_FEATURE
from dboost.params import TreeParams
from dboost.training.protocol.bin_layout import BinLayout


class Constraints:
    """Holds a fit's monotone and interaction constraints by feature, where the parameters name them by column."""

    def __init__(self, params: TreeParams, layout: BinLayout) -> None:
        directions: Mapping[str, int] = params.monotone_constraints or {}
        self.features = np.zeros(len(layout), SPLIT_FEATURE)
        self.features["start"], self.features["stop"] = layout.offsets[:-1], layout.offsets[1:]
        self.features["categorical"], self.features["large"] = layout.categorical, layout.large_categories
        self.features["direction"] = [directions.get(encoding.columns[0], 0) for encoding in layout.encodings]
        members = np.ones((1, len(layout)), bool)
        if (sets := params.interaction_constraints) is not None:
            rest = set(layout.columns).difference(*sets)
            members = np.array([_within(layout, names) for names in (*map(set, sets), rest)])
        self._params, self._members = params, members

    def choice(self, root_paths: Array) -> FeatureChoice:
        """Draw the features of one round's trees."""
        of_trees = np.ones((len(root_paths), len(self.features)), bool)
        choose_for_trees(root_paths, float(self._params.colsample_bytree), of_trees)
        return FeatureChoice(of_trees, float(self._params.colsample_bynode), self._members)


def _within(layout: BinLayout, names: Set[str]) -> Iterable[bool]:
    return [names >= set(encoding.columns) for encoding in layout.encodings]
