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
    outputs: list[int]
    """The output that each tree adds to, unless it has vector leaves."""


def used_features(ensemble: Ensemble) -> dict[int, Feature]:
    """Return the features that some tree splits on, by their position among the ensemble's encodings."""
    splits = np.concatenate([tree.splits for tree in ensemble.trees])
    splits = splits[np.argsort(splits["feature"])]
    used, starts = np.unique(splits["feature"], return_index=True)
    return {
        int(position): Feature(ensemble.encodings[position], np.unique(thresholds[thresholds < LARGEST]))
        for position, thresholds in zip(used, np.split(splits["threshold"], starts)[1:], strict=True)
    }


def tree_sum(ensemble: Ensemble, keeps_vectors: bool = False) -> TreeSum:
    """Unless vector leaves are kept, tree k adds to output ``k % outputs``."""
    features = used_features(ensemble)
    numbers = np.zeros(len(ensemble.encodings), np.int32)
    numbers[list(features)] = np.arange(len(features))
    trees, outputs = list[Tree](), list[int]()
    for grown in ensemble.rounds[: ensemble.best_iteration]:
        renumbered = [tree.renumbered(numbers) for tree in grown]
        own = renumbered if keeps_vectors else [x for tree in renumbered for x in tree.by_output()]
        trees += own
        outputs += [number % ensemble.outputs for number in range(len(own))]
    if ensemble.averaged:
        for tree in trees:
            tree.nodes["value"] /= ensemble.best_iteration
    reach = np.abs(ensemble.base_score).max() + sum(map(_largest_leaf, trees))
    if 2 * reach > LARGEST_FLOAT32:
        raise ModelError("The model's scores are too large to export as float32. Scale the target down.")
    return TreeSum(list(features.values()), trees, outputs)


def _largest_leaf(tree: Tree) -> float:
    return float(np.abs(tree.nodes["value"] if tree.vectors is None else tree.vectors).max())
