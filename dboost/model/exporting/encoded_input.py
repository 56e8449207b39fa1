"""The input that every format can hold exactly: a category's code, or a number's rank among its thresholds."""

from collections import Counter

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.encodings import CalendarPart, Encoding, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.tree_sum import Feature, TreeSum, used_features
from dboost.model.predictor import Predictor
from dboost.model.tree import Tree

RESERVED_IN_NAMES = {"[": "(", "]": ")", "<": "_"}
"""XGBoost rejects these characters in a feature's name."""

_PLACEHOLDER = "unused"  # The one input of a model with no splits, because no format takes zero columns.


def encoded_names(ensemble: Ensemble) -> list[str]:
    """Return distinct names for the columns that `RankEncoder` gives."""
    names: dict[str, None] = {}
    repeats = Counter[str]()
    for feature in used_features(ensemble).values():
        name = stem = _name_of(feature.encoding).translate(str.maketrans(RESERVED_IN_NAMES))
        while name in names:
            repeats[stem] += 1
            name = f"{stem} #{repeats[stem] + 1}"
        names[name] = None
    return list(names) or [_PLACEHOLDER]


class RankEncoder:
    """Turns what `Predictor.encode` gives into the input of a model that was exported with `encoded`."""

    def __init__(self, predictor: Predictor) -> None:
        features = used_features(predictor.ensemble)
        self._lines = list(zip(predictor.used.searchsorted(list(features)), features.values(), strict=True))

    def encode(self, matrix: Array) -> Array:
        """Return the codes and ranks as float32 of shape (rows, features), with NaN for missing."""
        result = np.zeros((matrix.shape[1], max(1, len(self._lines))), np.float32)
        for column, (line, feature) in enumerate(self._lines):
            values = matrix[line]
            if not feature.encoding.categorical:
                values = np.where(np.isnan(values), np.nan, feature.thresholds.searchsorted(values))
            result[:, column] = values
        return result


def on_ranks(model: TreeSum) -> TreeSum:
    """Return the same trees with thresholds on the ranks that `RankEncoder` gives."""
    nodes = np.concatenate([tree.nodes for tree in model.trees])
    at_threshold = (nodes["left"] > 0) & (nodes["threshold"] < LARGEST)
    for number, feature in enumerate(model.features):
        own = np.flatnonzero(at_threshold & (nodes["feature"] == number))
        nodes["threshold"][own] = feature.thresholds.searchsorted(nodes["threshold"][own]) + 0.5
    ends = np.cumsum([len(tree.nodes) for tree in model.trees])
    return TreeSum(
        [Feature(feature.encoding, np.arange(len(feature.thresholds)) + 0.5) for feature in model.features],
        list(map(Tree, np.split(nodes, ends[:-1]), (tree.vectors for tree in model.trees))),
        model.outputs,
    )


def _name_of(encoding: Encoding) -> str:
    columns = " & ".join(encoding.columns)
    if isinstance(encoding, CalendarPart):
        return f"{columns}: {encoding.part}"
    return f"{columns}: {encoding.meaning}" if isinstance(encoding, Statistic) else columns
