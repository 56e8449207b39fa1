"""The losses that trees can minimise, by name."""

from dataclasses import fields

from dboost.learning.objectives.base import Objective
from dboost.learning.objectives.classification import Binary, Multiclass
from dboost.learning.objectives.squared_error import SquaredError
from dboost.model.ensemble import Ensemble
from dboost.params import Learning

OBJECTIVES: dict[str, type[Objective]] = {
    objective.name: objective for objective in (SquaredError, Binary, Multiclass)
}


def objective_of(ensemble: Ensemble) -> Objective:
    """The objective that a model was trained with."""
    known = {spec.name for spec in fields(Learning)}
    learning = Learning(**{name: value for name, value in ensemble.parameters.items() if name in known})
    return OBJECTIVES[learning.objective].create(learning, len(ensemble.target.classes or ()))
