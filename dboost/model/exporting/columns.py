"""Which of the user's own columns a format can take, and refusing the others by name."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from dboost.errors import ModelError
from dboost.model.encodings import Categories, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.exporting.summed import Feature
from dboost.model.values import Family, keys_of

Obstacle = tuple[str, str]
"""A column, and why a format cannot hold it."""


def category_values(encoding: Categories, family: Family) -> list[Any] | None:
    """Text or floats, by code. None unless they hash to the keys, as raw bytes and huge integers do not."""
    kind: Callable[[Any], Any] = str if family is Family.TEXT else float
    values = list(map(kind, encoding.vocabulary.values or ()))
    return values if np.array_equal(keys_of(pa.array(values)), encoding.vocabulary.keys) else None


def common_obstacles(ensemble: Ensemble, features: Iterable[Feature]) -> Iterable[Obstacle]:
    for feature in features:
        encoding, column = feature.encoding, feature.encoding.columns[0]
        if isinstance(encoding, Statistic):
            reason = "target statistics, which category_statistics=False turns off"
            yield from ((name, reason) for name in encoding.columns)
        elif isinstance(encoding, Categories) and category_values(encoding, ensemble.inputs[column]) is None:
            yield column, "categories that are neither UTF-8 text nor exact as float64"


def refuse(title: str, obstacles: Iterable[Obstacle]) -> None:
    """Raise if there are any."""
    by_reason: dict[str, list[str]] = {}
    for column, reason in sorted(set(obstacles)):
        by_reason.setdefault(reason, []).append(repr(column))
    if by_reason:
        listed = "; ".join(f"{', '.join(columns)} ({reason})" for reason, columns in by_reason.items())
        raise ModelError(
            f"{title} cannot hold {listed}. "
            "Export with encoded=True (--encoded), and give that model what Model.encode returns."
        )
