"""A fitted model, as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.encodings import Encoding
from dboost.model.input_types import InputType
from dboost.model.links import INVERSE_LINKS, MULTI_LABEL
from dboost.model.origin import Origin
from dboost.model.samples import Sample, samples_in
from dboost.model.tree import Tree
from dboost.model.values import Family
from dboost.model.vocabulary import Vocabulary

History = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Target:
    """The label, and the columns beside it that a loss needs."""

    column: str
    classes: Vocabulary | None = None
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
    event: str | None = field(default=None, kw_only=True)
    """If the label is a time, this column says whether it was observed. It is the last of the label columns."""
    has_durations: bool = field(default=False, kw_only=True)
    """Whether those times are durations, which count in seconds."""
    more_labels: tuple[str, ...] = ()
    """Further label columns that the objective reads."""
    more_targets: tuple[str, ...] = ()
    """Further columns to predict. Each target then has one output, and there are no `classes`."""
    means: tuple[float, ...] = ()
    spreads: tuple[float, ...] = ()
    """With `means`, the scale of each of several targets in the training data. A spread is never 0."""
    soft: bool = False
    """Whether labels are read as chances of the class 1. This is about some data, so no model file has it."""

    @property
    def names(self) -> list[str]:
        """The columns to predict."""
        return [self.column, *self.more_targets]

    @property
    def label_columns(self) -> list[str]:
        return [*self.names, *self.more_labels, *([] if self.event is None else [self.event])]

    @property
    def side_columns(self) -> dict[str, str]:
        """The names of the columns beside the labels, by their roles."""
        named = {"weight": self.weight, "offset": self.offset, "group": self.group}
        return {role: name for role, name in named.items() if name is not None}

    @property
    def columns(self) -> list[str]:
        return [*self.label_columns, *self.side_columns.values()]


@dataclass(frozen=True, eq=False)
class Ensemble:
    inputs: Mapping[str, Family]
    """The user's feature columns, in the order that the training data had them."""
    encodings: tuple[Encoding, ...]
    target: Target
    link: str
    base_score: Array
    rounds: tuple[tuple[Tree, ...], ...]
    """Each round has one tree for each output, or else a few trees with vector leaves."""
    best_iteration: int
    """How many rounds prediction uses."""
    history: History
    parameters: Mapping[str, Any]
    origin: Origin | None = None
    setup: Mapping[str, Any] = field(default_factory=dict)
    """What a fit that continues this model needs beyond `parameters`. See `dboost.training.driver.inheritance`."""
    input_types: Mapping[str, InputType] | None = None
    """How training's data stored each input. Inputs of the default `InputType` are left out."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"setup": {}} | state)  # A pickle from the first release has no setup.

    def input_type(self, name: str) -> InputType:
        return (self.input_types or {}).get(name, InputType())

    @property
    def samples(self) -> list[Sample]:
        return samples_in(self.setup, len(self.rounds))

    @property
    def takes_only_numbers(self) -> bool:
        return set(self.inputs.values()) == {Family.NUMBER}

    @property
    def takes_absent_as_missing(self) -> bool:
        return any(stored.absent_is_missing for stored in (self.input_types or {}).values())

    def positions_of(self, columns: Iterable[str]) -> list[int]:
        """Return where each of these columns stands among the inputs."""
        positions = {name: position for position, name in enumerate(self.inputs)}
        return [positions[column] for column in columns]

    @property
    def averaged(self) -> bool:
        """Whether the rounds are a forest's, which count by their mean and not their sum."""
        return self.parameters.get("boosting") == "forest"

    @property
    def outputs(self) -> int:
        return len(self.base_score)

    @property
    def output_names(self) -> list[str]:
        return output_names(self.target, self.parameters, self.outputs)

    @property
    def trees(self) -> list[Tree]:
        """The trees that prediction uses."""
        return [tree for trees in self.rounds[: self.best_iteration] for tree in trees]

    @property
    def classes(self) -> Array | None:
        if self.target.classes is None or (values := self.target.classes.values) is None:
            return None
        if isinstance(values[0], str):
            return np.array(values, object)
        return np.array(values, np.uint64 if isinstance(values[-1], int) and values[-1] >= 2**63 else None)

    @property
    def is_multi_label(self) -> bool:
        return self.link == MULTI_LABEL

    def respond(self, scores: Array) -> Array:
        """Apply the inverse link, which gives values of shape (outputs, rows) or probabilities (classes, rows)."""
        return INVERSE_LINKS[self.link](scores)

    def decide(self, scores: Array) -> Array:
        """Return each row's predicted class or value."""
        if (classes := self.classes) is not None:
            return np.asarray(classes.take(self.respond(scores).argmax(axis=0)))
        return by_row((scores > 0).astype(np.int64) if self.is_multi_label else self.respond(scores))


def output_names(target: Target, parameters: Mapping[str, Any], outputs: int) -> list[str]:
    """Name a model's several outputs, which are targets, classes, quantile levels or numbers."""
    if target.more_targets:
        return target.names
    names = target.classes and target.classes.values
    if parameters.get("objective") == "quantile":
        names = parameters["quantile"]
    return [str(name) for name in names or range(outputs)]


def by_row(scores: Array) -> Array:
    """Turn (outputs, rows) into the shape that users get: (rows,) for one output, else (rows, outputs)."""
    return scores[0] if len(scores) == 1 else np.ascontiguousarray(scores.T)
