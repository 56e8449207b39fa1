"""What a fit is asked to learn: the objective, the classes and their weights, checked against the data."""

import logging
from dataclasses import replace

from dboost.errors import DataError, ParameterError
from dboost.learning.boosting import STRATEGIES
from dboost.learning.classes import PositiveClass, class_code
from dboost.learning.objectives import make_objective, objective_of
from dboost.learning.objectives.base import Objective
from dboost.learning.objectives.several_targets import for_targets
from dboost.model.ensemble import Ensemble, Target
from dboost.model.links import class_count
from dboost.params import TreeParams
from dboost.training.dataset.classes import list_classes
from dboost.training.dataset.schema import Schema, holds_categories
from dboost.training.driver.label_kinds import with_scales, with_soft_labels
from dboost.training.driver.preparation import Preparation

logger = logging.getLogger("dboost")

_FEW_CLASSES = 20


def choose_objective(
    params: TreeParams, data: Preparation, initial: Ensemble | None
) -> tuple[Objective, Target]:
    """The objective, and the target with its classes if the objective has any."""
    target, distinct = data.roles.target, data.labels.distinct
    if params.objective == "auto":
        params = replace(params, objective=_infer_objective(data))
    classes = initial.target.classes if initial else None
    target = with_soft_labels(with_scales(target, data.labels), data.labels, params, classes)
    if make_objective(params, 2).classifies and classes is None and not target.more_targets:
        classes = target.classes or list_classes(data.runner, distinct, target.column)
    objective = for_targets(make_objective(params, len(classes or ())), target)
    if tuple(objective.more_labels) != target.more_labels:
        raise ParameterError(f"{objective.name} reads other label columns. Give prepare the same objective.")
    _check_event(objective, target)
    data.labels.check_for(objective, target, data.source)
    if objective.needs_queries and target.group is None:
        raise ParameterError(
            f"{objective.name} needs group= or --group, the column that names each row's query."
        )
    if objective.classifies and classes is not None:
        if len(classes) < 2 or len(classes) != class_count(objective.link, objective.outputs):
            shown = ", ".join(map(repr, (classes.values or ())[:5])) + ", ..." * (len(classes) > 5)
            needed = "more than one class" if objective.link == "softmax" else "exactly two classes"
            raise DataError(
                f"{objective.name} needs {needed}, but the target {target.column!r} has {len(classes)}: {shown}."
            )
        target = replace(target, classes=classes)
    is_sequential = STRATEGIES[params.boosting].is_sequential
    if params.resample_every and (params.rebin_every or not is_sequential):
        raise ParameterError("resample_every does not go with rebin_every or a forest.")
    if objective.link == "softmax" and any((params.monotone_constraints or {}).values()):
        raise ParameterError(
            f"monotone_constraints cannot hold under {objective.name}, where one class's probability rises only "
            "if another's falls. They need two classes and the objective binary."
        )
    if initial is not None:
        _check_continuable(initial, objective, params, data)
    return objective.for_rows(data.source.rows), target


def _check_event(objective: Objective, target: Target) -> None:
    if objective.needs_event and target.event is None:
        raise ParameterError(
            f"{objective.name} needs event= or --event, the column that says whether each time was observed."
        )
    if target.event is not None and not objective.needs_event:
        raise ParameterError(
            f"{objective.name} would ignore the event {target.event!r}. Use the objective aft."
        )


def _infer_objective(data: Preparation) -> str:
    if data.roles.target.event is not None:
        return "aft"
    distinct, label_type = data.labels.distinct, data.roles.label_type
    name = "squared_error"
    if targets := data.labels.targets:
        name = name if any(own.other_values for own in targets) else "binary"
    elif distinct.count == 2:
        name = "binary"
    elif holds_categories(label_type) or label_type == "bool":
        name = "multiclass"
    elif 2 < distinct.count <= _FEW_CLASSES and all(float(value).is_integer() for value in distinct.values):
        logger.warning(
            "The target %r has only %d whole values, and is taken for regression. If they are classes, choose "
            "the objective multiclass; if not, squared_error silences this.",
            data.roles.target.column,
            distinct.count,
        )
    logger.info("Objective: %s.", name)
    return name


def _check_continuable(
    initial: Ensemble, objective: Objective, params: TreeParams, data: Preparation
) -> None:
    if initial.averaged or not STRATEGIES[params.boosting].is_sequential:
        raise ParameterError(
            "init_model adds boosting rounds, so neither it nor the new fit can be a forest."
        )
    if (initial.link, initial.outputs) != (objective.link, objective.outputs):
        raise ParameterError(
            f"init_model was trained for {objective_of(initial).name}, which {objective.name} cannot continue."
        )
    if initial.target.has_durations != data.roles.target.has_durations:
        raise ParameterError(
            "The times of init_model and of this fit must both be durations, or both be numbers."
        )
    if initial.target.offset != data.roles.target.offset:
        raise ParameterError(
            f"init_model was trained with offset={initial.target.offset!r}, so this fit must be too."
        )
    Schema(data.source).require_features(initial)


def class_weights(params: TreeParams, positive: PositiveClass) -> tuple[float, ...] | None:
    """Return the class weights that the parameters state. Balanced weights need the rows, and are found later."""
    if params.class_weight is None and params.scale_pos_weight == 1:
        return None
    labels = positive.labels
    if not labels or (params.scale_pos_weight != 1 and len(labels) != 2):
        raise ParameterError("class_weight needs a classifier, and scale_pos_weight one of two classes.")
    weights = [1.0] * len(labels)
    for label, weight in (params.class_weight if isinstance(params.class_weight, dict) else {}).items():
        weights[class_code(label, labels, "class_weight")] = weight
    weights[-1 if positive.code is None else positive.code] *= params.scale_pos_weight
    return tuple(weights)


def with_flat_columns(params: TreeParams, data: Preparation) -> TreeParams:
    """Check the columns that parameters name, and expand lists and structs into their elements."""
    schema, roles = Schema(data.source), data.roles

    def expand(name: str, role: str = "constrained column") -> list[str]:
        if not (names := sorted(schema.expand([name], role) & set(roles.inputs))):
            raise ParameterError(f"The {role} {name!r} is not a feature.")
        return names

    directions, sets = params.monotone_constraints, params.interaction_constraints
    if directions is not None:
        directions = {flat: sign for name, sign in directions.items() for flat in expand(name) if sign}
        if unordered := roles.categorical.intersection(directions):
            raise ParameterError(
                f"Column {min(unordered)!r} holds categories, which have no order to be monotone in."
            )
    if sets is not None:
        sets = tuple(tuple(flat for name in names for flat in expand(name)) for names in sets)
    if isinstance(listed := params.category_statistics, tuple):
        listed = tuple(sorted({x for name in listed for x in expand(name, "category_statistics column")}))
        if numbers := set(listed) - roles.categorical:
            raise ParameterError(
                f"category_statistics names {min(numbers)!r}, which holds numbers. Name it in categorical too."
            )
    return replace(
        params, monotone_constraints=directions, interaction_constraints=sets, category_statistics=listed
    )
