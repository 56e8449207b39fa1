"""Finding the classes that parameters name, and which class is the positive one."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dboost.errors import ParameterError
from dboost.model.ensemble import Target


def labels_of(target: Target) -> Sequence[Any]:
    """Return the target's classes in their order, or nothing for a regression target."""
    return (target.classes and target.classes.values) or ()


def accepting_chances(target: Target, objective: str) -> Target:
    """Return a target whose labels may be soft, if the objective is binary and the classes are 0 and 1."""
    return replace(target, soft=objective == "binary" and labels_of(target) == (0, 1))


def class_code(label: Any, labels: Sequence[Any], parameter: str) -> int:
    """Return the position of a class. Flags and JSON keys are text, so a class's spelling also names it."""
    spellings = [label]
    if isinstance(label, str):
        with suppress(ValueError):
            spellings.append(json.loads(label.lower()))
    for spelling in spellings:
        if spelling in labels:
            return labels.index(spelling)
    if label in (lowered := [str(known).lower() for known in labels]):
        return lowered.index(label)
    raise ParameterError(
        f"{parameter} names {label!r}, but the classes are {', '.join(map(repr, labels[:10]))}."
    )


@dataclass(frozen=True)
class PositiveClass:
    """The class that the user wants to detect. If the user has named none, it is the second of two."""

    labels: Sequence[Any] = ()
    code: int | None = None
    """The position of the class that the user has named."""

    @classmethod
    def of(cls, target: Target, label: Any) -> "PositiveClass":
        labels = labels_of(target)
        if label is not None and not labels:
            raise ParameterError("positive_class needs a classifier.")
        return cls(labels, None if label is None else class_code(label, labels, "positive_class"))

    @property
    def label(self) -> Any:
        return None if self.code is None else self.labels[self.code]

    @property
    def goes_by_spelling(self) -> bool:
        """Whether nothing but the alphabet makes the second class the positive one."""
        return self.code is None and len(self.labels) == 2 and isinstance(self.labels[0], str)

    def settled(self) -> "PositiveClass":
        """Name the default of two classes, so that it is no longer checked."""
        return replace(self, code=1) if self.goes_by_spelling else self

    def check_default(self, first_weight: float, second_weight: float, needed_by: str) -> None:
        """Refuse a positive class that is the majority and merely comes last. Users mostly want the other."""
        if self.goes_by_spelling and second_weight > first_weight:
            first, second = self.labels
            raise ParameterError(
                f"{needed_by} needs positive_class= or --positive-class to say whether it is about {first!r} "
                f"or {second!r}. The last class, {second!r}, is the majority."
            )
