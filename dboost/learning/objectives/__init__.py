"""The losses that trees can minimise, by name. A new one is a file here and a name in `params.py`."""

import copy

from dboost.errors import ModelError, ParameterError
from dboost.learning.objectives.base import Objective
from dboost.learning.objectives.several_targets import for_targets
from dboost.learning.registry import classes_by_name
from dboost.learning.rows import Derivatives, Rows
from dboost.model.ensemble import Ensemble
from dboost.model.links import INVERSE_LINKS
from dboost.params import OBJECTIVE_NAMES, TreeParams

OBJECTIVES: dict[str, type[Objective]] = classes_by_name(__name__, OBJECTIVE_NAMES)


def make_objective(params: TreeParams, classes: int) -> Objective:
    """Make the objective that the parameters name, or check the user's own object."""
    chosen = params.objective
    if isinstance(chosen, str):
        return OBJECTIVES[chosen].create(params, classes)
    if not isinstance(chosen, Objective) or chosen.link not in INVERSE_LINKS or chosen.name in OBJECTIVES:
        raise ParameterError(
            "An objective of your own must be an instance of a subclass of dboost.Objective, with a name "
            f"that no built-in one has and a link among {', '.join(INVERSE_LINKS)}."
        )
    if chosen.link == "softmax":
        chosen = copy.copy(chosen)
        chosen.outputs = classes
    return chosen


def more_labels_of(params: TreeParams) -> tuple[str, ...]:
    """The label columns that the objective reads beside the target."""
    return () if params.objective == "auto" else tuple(make_objective(params, 2).more_labels)


class _Absent(Objective):
    """Stands for a user's objective, whose code a model does not hold."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.name = str(ensemble.parameters.get("objective"))
        self.link, self.outputs = ensemble.link, ensemble.outputs
        self.needs_event = ensemble.target.event is not None

    def differentiate(self, rows: Rows, out: Derivatives) -> None:
        raise ModelError(
            f"The model does not hold the code of the objective {self.name!r}. Name other metrics."
        )


def objective_of(ensemble: Ensemble) -> Objective:
    """The objective that a model was trained with."""
    if str(ensemble.parameters.get("objective")) not in OBJECTIVES:
        return _Absent(ensemble)
    params = TreeParams(**TreeParams.own_keywords(ensemble.parameters))
    objective = make_objective(params, len(ensemble.target.classes or ()))
    objective = for_targets(objective, ensemble.target)
    if (objective.link, objective.outputs) != (ensemble.link, ensemble.outputs):
        raise ModelError("The model is damaged: its objective does not fit its trees.")
    return objective
