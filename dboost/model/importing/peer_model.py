"""What the files of other libraries have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.model.input_types import InputType


class UnsupportedError(Exception):
    """A model has something that an ensemble cannot hold. The message is a noun for it."""


@dataclass(frozen=True)
class CategorySplit:
    listed: frozenset[int]
    """The codes that go right. All other codes go left."""
    missing_goes_right: bool


@dataclass(frozen=True)
class PeerTree:
    """Each array has an entry for each node, in any order but for the root, which is first."""

    lefts: Array
    """A leaf has a negative number here."""
    rights: Array
    columns: Array
    thresholds: Array
    """Numbers up to it go left."""
    missing_goes_right: Array
    values: Array
    gains: Array
    covers: Array
    counts: Array
    category_splits: Mapping[int, CategorySplit]


@dataclass(frozen=True)
class PeerModel:
    library: str
    columns: Sequence[str]
    categories: Mapping[int, Sequence[Any] | None]
    """For each categorical column's position, what its codes stand for. With None, the data holds the codes."""
    parameters: Mapping[str, Any]
    """These have dboost's names. An objective that dboost lacks keeps its own."""
    link: str
    base_score: Array
    rounds: Sequence[Sequence[PeerTree]]
    """Each round has one tree for each output."""
    best_iteration: int
    input_type: InputType = field(default_factory=InputType)


@dataclass(frozen=True)
class Names:
    """What the user says of a model, where its file does not."""

    features: tuple[str, ...] | None = None
    target: str | None = None
    classes: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, features: Any, target: Any, classes: Any) -> "Names":
        for keyword, given in {"feature_names": features, "classes": classes}.items():
            if given is not None and (isinstance(given, str) or np.ndim(given) != 1):
                raise ParameterError(f"{keyword} must be a list.")
        return cls(
            None if features is None else tuple(map(str, features)),
            None if target is None else str(target),
            None if classes is None else tuple(np.asarray(classes).tolist()),
        )
