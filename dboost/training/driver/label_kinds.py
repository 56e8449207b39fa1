"""Recognising soft labels and several targets, and refusing what has no meaning for them."""

from dataclasses import replace

import numpy as np

from dboost.errors import ParameterError
from dboost.learning.classes import accepting_chances
from dboost.learning.objectives import make_objective
from dboost.learning.objectives.several_targets import check_takes_several
from dboost.model.ensemble import Ensemble, Target
from dboost.model.values import arrow_of, keys_of
from dboost.model.vocabulary import Vocabulary
from dboost.params import TreeParams
from dboost.training.dataset.labels import LabelSummary


def check_several_targets(params: TreeParams, target: Target, initial: Ensemble | None) -> None:
    """Refuse what can be refused before any row is read."""
    names, earlier = target.names, initial.target.names if initial else target.names
    if len(names) != len(earlier) or (names != earlier and sorted(names) == sorted(earlier)):
        raise ParameterError(
            f"init_model predicts {', '.join(map(repr, earlier))}. Name as many targets, in that order."
        )
    if not target.more_targets:
        return
    if params.objective != "auto":
        check_takes_several(make_objective(params, 2))
    _refuse_class_weights(params, "several targets")
    if params.positive_class is not None:
        raise ParameterError("positive_class does not go with several targets, where it is always 1.")


def _refuse_class_weights(params: TreeParams, what: str) -> None:
    if params.class_weight is not None or params.scale_pos_weight != 1:
        name = "scale_pos_weight" if params.class_weight is None else "class_weight"
        raise ParameterError(f"{name} does not go with {what}, where a row has no one class. Use weight=.")


def with_scales(target: Target, labels: LabelSummary) -> Target:
    """Add the means and spreads of several targets."""
    means = tuple(own.moments.mean for own in labels.targets)
    return replace(target, means=means, spreads=tuple(own.spread for own in labels.targets))


def with_soft_labels(
    target: Target, labels: LabelSummary, params: TreeParams, classes: Vocabulary | None
) -> Target:
    """Mark a target whose training labels are chances, and give it its classes. `classes` are an init_model's."""
    distinct = labels.distinct
    if params.objective != "binary" or target.more_targets or labels.labels is None:
        return target
    if distinct.complete and all(float(value).is_integer() for value in distinct.values):
        return target
    if classes is None and distinct.count > 2:
        classes = Vocabulary(keys_of(arrow_of(np.arange(2))), (0, 1))
    if not (marked := accepting_chances(replace(target, classes=classes), params.objective)).soft:
        return target
    _refuse_class_weights(params, "soft labels")
    return marked
