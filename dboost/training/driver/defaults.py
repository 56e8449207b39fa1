"""The defaults that depend on other parameters, or on the table's shape. `penalties` has those of its scale."""

from collections.abc import Mapping
from typing import Any

from dboost.learning.boosting import STRATEGIES
from dboost.params import FEW_FEATURES, PATIENT_ROUNDS, TINY_ROWS, TreeParams

PENALTIES = ("min_child_weight", "reg_lambda")
DEPENDENT = (
    *("n_estimators", "max_depth", "sampling", "subsample", "min_samples_leaf", "colsample_bynode"),
    *PENALTIES,
)
"""The parameters whose defaults are not constants."""


def defaults_for_shape(rows: int, features: int) -> dict[str, Any]:
    """Return the defaults for a tiny or a narrow table, which the usual sampling and penalties would starve."""
    tiny = {"subsample": 1.0, "min_samples_leaf": 1, "reg_lambda": 1.0} if rows < TINY_ROWS else {}
    return tiny | ({"colsample_bynode": 1.0} if features < FEW_FEATURES else {})


def with_defaults(given: Mapping[str, Any], recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Add to the keywords that the user gave: first those that an earlier fit recorded, and then defaults."""
    chosen = {**recorded, **({"objective": "quantile"} if "quantile" in given else {})}
    chosen |= {name: value for name, value in given.items() if (name, value) != ("objective", "auto")}
    defaults: dict[str, Any] = {}
    if chosen.get("early_stopping_rounds"):
        defaults["n_estimators"] = PATIENT_ROUNDS
    if chosen.get("max_leaves"):
        defaults["max_depth"] = None
    defaults |= STRATEGIES[TreeParams(boosting=chosen.get("boosting", "gradient")).boosting].defaults
    if chosen.get("sampling") == "bootstrap":
        defaults["subsample"] = 1.0
    return defaults | chosen
