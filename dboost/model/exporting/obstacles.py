"""Finding the user's columns that a format cannot hold, and refusing them by name."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import ModelError
from dboost.model.encodings import Categories, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.tree_sum import Feature
from dboost.model.values import Family, keys_of

Obstacle = tuple[str, str]
"""A column, and why a format cannot hold it."""


def category_values(ensemble: Ensemble, feature: Feature) -> list[Any]:
    """Return the categories by code, as text or floats. Raw bytes and huge integers are neither, and give []."""
    if not isinstance(feature.encoding, Categories):
        return []
    kind: Callable[[Any], Any] = str if ensemble.inputs[feature.column] is Family.TEXT else float
    values = list(map(kind, feature.encoding.vocabulary.values or ()))
    return values if np.array_equal(keys_of(pa.array(values)), feature.encoding.vocabulary.keys) else []


def common_obstacles(ensemble: Ensemble, features: Iterable[Feature]) -> Iterable[Obstacle]:
    for feature in features:
        if isinstance(feature.encoding, Statistic):
            reason = "target statistics, which category_statistics=False turns off"
            yield from ((name, reason) for name in feature.encoding.columns)
        elif len(category_values(ensemble, feature)) != feature.categories:
            yield feature.column, "categories that are neither UTF-8 text nor exact as float64"


def refuse(title: str, obstacles: Iterable[Obstacle]) -> None:
    """Raise a `ModelError` that lists the obstacles, if there are any. `title` is the format's name."""
    by_reason: dict[str, list[str]] = {}
    for column, reason in sorted(set(obstacles)):
        by_reason.setdefault(reason, []).append(repr(column))
    if by_reason:
        listed = "; ".join(f"{', '.join(columns)} ({reason})" for reason, columns in by_reason.items())
        raise ModelError(
            f"{title} cannot hold {listed}. "
            "Export with encoded=True (--encoded), and give that model what Model.encode returns."
        )
