"""Which column plays which part, checked against a table before any row is read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dboost.errors import DataError, ParameterError, suggestion
from dboost.kinds import COLUMN, several
from dboost.model.ensemble import Ensemble, Target
from dboost.model.input_types import InputType, has_zone, integer_type_of
from dboost.model.values import Family, family_of, keys_of
from dboost.params import ColumnParams
from dboost.training.protocol.source import Column, ReadLimits, Source

_ZONE_LOST = "a", "none", "Give it the zone that its clock times are in, as with tz_localize(zone)."
_ZONE_GAINED = "no", "one", "Convert it to training's clock, as with tz_convert(zone).tz_localize(None)."


@dataclass(frozen=True)
class Roles:
    inputs: Mapping[str, Family]
    """The feature columns, in the table's order."""
    categorical: frozenset[str]
    target: Target
    """The target and its side columns. Its classes are not known yet."""
    label_type: pa.DataType
    input_types: Mapping[str, InputType]
    """What a model must remember of some features' types, such as that a date had a time zone."""


class Schema:
    """Looks a source's columns up by name, and raises an error that says what to do if one is unusable."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._named: dict[str, list[Column]] = {}
        for column in source.columns:
            if column.parent is not None:
                self._named.setdefault(column.parent, []).append(column)
        self._named |= {column.name: [column] for column in source.columns}

    def expand(self, names: Iterable[str], role: str) -> set[str]:
        """The flat columns that these names stand for."""
        return {column.name for name in names for column in self._find(name, role)}

    def targets(self, named: str | Sequence[str] | None) -> list[str]:
        """The flat columns that are to be predicted, in order. A list or a struct stands for its elements."""
        names = [x.name for name in several(COLUMN).convert(named) for x in self._find(name, "target")]
        if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
            raise ParameterError(f"The target {repeated[0]!r} is named twice.")
        return names

    def one(self, name: str, role: str) -> Column:
        column, *others = self._find(name, role)
        if others or column.name != name:
            raise DataError(f"The {role} {name!r} is not one value a row. Name one, such as {column.name!r}.")
        if column.unreadable:
            way_out = f" Leave it out with exclude=[{name!r}] or --exclude." if role == "feature" else ""
            raise DataError(
                f"Column {name!r} of {self.source.name} cannot be used: {column.unreadable}.{way_out}"
            )
        return column

    def require(self, families: Mapping[str, Family], role: str) -> None:
        """Check that these columns are there, and hold what they held in training."""
        for name, family in families.items():
            column = self.one(name, role)
            if (found := family_of(column.type)) is not family and self._has_values(column):
                raise DataError(
                    f"The {role} {name!r} must hold {family}, but {self.source.name} has {found}."
                )

    def require_features(self, of: Roles | Ensemble) -> None:
        """Check the features of a fit or a model. Dates must have a time zone if, and only if, they had one."""
        self.require(of.inputs, "feature")
        is_of_xgboost = isinstance(of, Ensemble) and of.takes_absent_as_missing
        if is_of_xgboost and self.source.entries(list(of.inputs)) is not None:
            raise DataError(
                "The model comes from XGBoost, which takes the absent entries of a sparse matrix for missing, "
                "while dboost takes them for 0. Pass dense rows with NaN in those places."
            )
        for name, trained in (of.input_types or {}).items():
            if trained.holds_codes and pa.types.is_dictionary(self.one(name, "feature").type):
                raise DataError(
                    f"The model's file has only the codes of the categories of {name!r}, and not their values. "
                    "Give the column as training's codes, such as those of .cat.codes, with NaN for missing."
                )
            if trained.has_zone is None:
                continue
            column = self.one(name, "feature")
            if has_zone(column.type) != trained.has_zone and self._has_values(column):
                had, has, way_out = _ZONE_LOST if trained.has_zone else _ZONE_GAINED
                raise DataError(
                    f"The feature {name!r} had {had} time zone in training, but has {has} in "
                    f"{self.source.name}. {way_out}"
                )

    def require_target(self, target: Target) -> None:
        if self.source.rows == 0:
            raise DataError(f"There are no rows in {self.source.name}.")
        self.one(target.column, "target")
        if target.more_targets:
            self.require(dict.fromkeys(target.names, Family.NUMBER), "target")
        self.require(dict.fromkeys(target.more_labels, Family.NUMBER), "label")
        if target.event is not None:
            self.require({target.event: Family.NUMBER}, "event")
            self.require(
                {target.column: Family.DURATION if target.has_durations else Family.NUMBER}, "target"
            )
        for role, name in target.side_columns.items():
            if role == "group":  # Groups may be of any type.
                self.one(name, role)
            else:
                self.require({name: Family.NUMBER}, role)

    def scored_target(self, target: Target, needs_queries: bool) -> Target:
        """The target of data that is only scored, which need have no weights, nor groups unless it is ranked."""
        weight = target.weight if target.weight in self._named else None
        target = replace(target, weight=weight, group=target.group if needs_queries else None)
        self.require_target(target)
        return target

    def _has_values(self, column: Column) -> bool:
        """Whether any value is present. If none is, the column's type is only its writer's guess."""
        batches = () if pa.types.is_null(column.type) else self.source.read([column.name], ReadLimits())
        return any(keys_of(batch[column.name]).any() for batch in batches)

    def _find(self, name: str, role: str) -> list[Column]:
        if name not in self._named:
            hint = suggestion(name, self._named)
            raise DataError(f"The {role} {name!r} is not a column of {self.source.name}.{hint}")
        return self._named[name]


def assign_roles(source: Source, wanted: ColumnParams, more_labels: tuple[str, ...]) -> Roles:
    if wanted.target is None:
        raise ParameterError("Name the column to predict with target= or --target.")
    schema = Schema(source)
    first, *others = schema.targets(wanted.target)
    target = Target(
        first, None, wanted.weight, wanted.offset, wanted.group, more_labels, more_targets=tuple(others)
    )
    schema.require_target(target := _with_event(schema, target, wanted))
    label_type = schema.one(target.column, "target").type
    if family_of(label_type) not in (Family.NUMBER, Family.TEXT) and not target.has_durations:
        raise DataError(f"The target {target.column!r} holds {family_of(label_type)}. Convert it to numbers.")
    if wanted.time is not None and holds_categories(schema.one(wanted.time, "time").type):
        raise DataError(f"The time {wanted.time!r} must hold numbers or dates.")
    chosen = feature_names(schema, wanted, set(target.columns))
    features = [schema.one(column.name, "feature") for column in source.columns if column.name in chosen]
    if not features:
        raise DataError(f"No column of {source.name} is left to learn from.")
    declared = schema.expand(wanted.categorical, "categorical column")
    categorical = frozenset(c.name for c in features if c.name in declared or holds_categories(c.type))
    return Roles(
        inputs={column.name: family_of(column.type) for column in features},
        categorical=categorical,
        target=target,
        label_type=label_type,
        input_types=dict(_input_types(source, features, categorical)),
    )


def _with_event(schema: Schema, target: Target, wanted: ColumnParams) -> Target:
    if wanted.event is None:
        return target
    if target.more_targets:
        raise ParameterError("event goes with one target, which holds the times.")
    if wanted.event in (target.column, *wanted.features):
        raise ParameterError(f"The event {wanted.event!r} cannot also be the target or a feature.")
    has_durations = family_of(schema.one(target.column, "target").type) is Family.DURATION
    return replace(target, event=wanted.event, has_durations=has_durations)


def _input_types(
    source: Source, features: Sequence[Column], categorical: frozenset[str]
) -> Iterator[tuple[str, InputType]]:
    entries, with_nan = source.entries([column.name for column in features]), set[int]()
    if entries is not None:
        with_nan = set(entries.chosen[entries.positions[np.isnan(entries.values)]].tolist())
    for number, column in enumerate(features):
        found = InputType(
            has_zone(column.type), sparse=entries is not None, sparse_with_nan=number in with_nan
        )
        if column.name in categorical:
            found = replace(found, integer_type=integer_type_of(column.type))
        if found != InputType():
            yield column.name, found


def holds_categories(arrow_type: pa.DataType) -> bool:
    return pa.types.is_dictionary(arrow_type) or family_of(arrow_type) is Family.TEXT


def feature_names(schema: Schema, wanted: ColumnParams, taken: set[str]) -> set[str]:
    targets = {*several(COLUMN).convert(wanted.target), *schema.targets(wanted.target)}
    if both := targets.intersection(wanted.features):
        raise ParameterError(f"The target {min(both)!r} cannot also be a feature.")
    if wanted.features:
        chosen = schema.expand(wanted.features, "feature") - (taken - set(wanted.features))
    else:
        chosen = {column.name for column in schema.source.columns if not column.left_out} - taken
    return chosen - schema.expand(wanted.exclude, "excluded column")
