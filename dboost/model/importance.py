"""How much a model relies on each of the user's columns."""

import numpy as np

from dboost.errors import check_choice
from dboost.model.ensemble import Ensemble

KINDS = ("gain", "cover", "count")


def importances(ensemble: Ensemble, kind: str) -> dict[str, float]:
    """Return the total gain, cover or number of each column's splits."""
    check_choice("kind", kind, KINDS)
    splits = np.concatenate([tree.splits for tree in ensemble.trees])
    weights = None if kind == "count" else splits[kind]
    totals = np.bincount(splits["feature"], weights, len(ensemble.encodings))
    by_column = dict.fromkeys(ensemble.inputs, 0.0)
    for encoding, total in zip(ensemble.encodings, totals.tolist(), strict=True):
        for column in encoding.columns:
            by_column[column] += total / len(encoding.columns)
    return by_column
