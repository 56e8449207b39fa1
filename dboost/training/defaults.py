"""The defaults that depend on other parameters, or on the table's shape."""

from collections.abc import Mapping
from typing import Any

from dboost.model.ensemble import Ensemble
from dboost.params import FEW_FEATURES, OBJECTIVE_NAMES, PATIENT_ROUNDS, TINY_ROWS

_OF_THE_OBJECTIVE = ("objective", "quantile", "huber_delta", "tweedie_power", "rank_by")


def defaults_for_shape(rows: int, features: int) -> dict[str, Any]:
    """Sampling and regularisation would starve a tiny table, and leave a narrow one little choice."""
    tiny = {"subsample": 1.0, "min_samples_leaf": 1, "reg_lambda": 1.0} if rows < TINY_ROWS else {}
    return tiny | ({"colsample_bynode": 1.0} if features < FEW_FEATURES else {})


def with_defaults(given: Mapping[str, Any], initial: Ensemble | None) -> dict[str, Any]:
    """Add to the keywords that the user gave."""
    defaults: dict[str, Any] = {}
    if given.get("early_stopping_rounds"):
        defaults["n_estimators"] = PATIENT_ROUNDS
    if given.get("max_leaves"):
        defaults["max_depth"] = None
    if given.get("boosting") == "forest":
        defaults |= {"sampling": "bootstrap", "subsample": 1.0}
    if given.get("sampling") == "bootstrap":
        defaults["subsample"] = 1.0
    if "quantile" in given:
        defaults["objective"] = "quantile"
    if initial is not None and initial.parameters.get("objective") in OBJECTIVE_NAMES:
        defaults |= {
            name: initial.parameters[name] for name in _OF_THE_OBJECTIVE if name in initial.parameters
        }
    return defaults | {name: value for name, value in given.items() if (name, value) != ("objective", "auto")}
