"""What is exported: the trees that prediction uses, as a plain sum, and the features that they split on."""

from dataclasses import dataclass

import numpy as np

from dboost.errors import ModelError
from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.encodings import Categories, Encoding
from dboost.model.ensemble import Ensemble
from dboost.model.float32 import LARGEST_FLOAT32
from dboost.model.tree import Tree


@dataclass(frozen=True, eq=False)
class Feature:
    encoding: Encoding
    thresholds: Array
    """The thresholds are distinct and ascending. `LARGEST`, which only sets missing values apart, is left out."""

    @property
    def column(self) -> str:
        return self.encoding.columns[0]

    @property
    def categories(self) -> int:
        """How many categories the feature has, which is 0 for a feature of numbers."""
        return len(self.encoding.vocabulary) if isinstance(self.encoding, Categories) else 0


@dataclass(frozen=True, eq=False)
class TreeSum:
    features: list[Feature]
    trees: list[Tree]
    """Tree k adds to output ``k % outputs``."""


def used_features(ensemble: Ensemble) -> dict[int, Feature]:
    """Return the features that some tree splits on, by their position among the ensemble's encodings."""
    splits = np.concatenate([tree.splits for tree in ensemble.trees])
    splits = splits[np.argsort(splits["feature"])]
    used, starts = np.unique(splits["feature"], return_index=True)
    return {
        int(position): Feature(ensemble.encodings[position], np.unique(thresholds[thresholds < LARGEST]))
        for position, thresholds in zip(used, np.split(splits["threshold"], starts)[1:], strict=True)
    }


def tree_sum(ensemble: Ensemble) -> TreeSum:
    features = used_features(ensemble)
    numbers = np.zeros(len(ensemble.encodings), np.int32)
    numbers[list(features)] = np.arange(len(features))
    trees = [own for tree in ensemble.trees for own in tree.renumbered(numbers).by_output()]
    if ensemble.averaged:
        for tree in trees:
            tree.nodes["value"] /= ensemble.best_iteration
    reach = np.abs(ensemble.base_score).max() + sum(np.abs(tree.nodes["value"]).max() for tree in trees)
    if 2 * reach > LARGEST_FLOAT32:
        raise ModelError("The model's scores are too large to export as float32. Scale the target down.")
    return TreeSum(list(features.values()), trees)
