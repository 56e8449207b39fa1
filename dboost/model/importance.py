"""How much a model relies on each of the user's columns."""

import numpy as np

from dboost.errors import ParameterError, suggestion
from dboost.model.ensemble import Ensemble

KINDS = ("gain", "cover", "count")


def importances(ensemble: Ensemble, kind: str) -> dict[str, float]:
    """The total gain, cover or number of each column's splits."""
    if kind not in KINDS:
        raise ParameterError(
            f"kind must be one of {', '.join(KINDS)}, not {kind!r}.{suggestion(kind, KINDS)}"
        )
    splits = np.concatenate([tree.splits for tree in ensemble.trees])
    totals = np.bincount(
        splits["feature"], None if kind == "count" else splits[kind], len(ensemble.encodings)
    )
    by_column = dict.fromkeys(ensemble.inputs, 0.0)
    for encoding, total in zip(ensemble.encodings, totals.tolist(), strict=True):
        for column in encoding.columns:
            by_column[column] += total / len(encoding.columns)
    return by_column
