"""The defaults that depend on other parameters or on the table's shape. `penalties` scales the penalties."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dboost.learning.boosting import STRATEGIES
from dboost.learning.quantisation import MANY_ROWS
from dboost.learning.sampling import plan_sample
from dboost.params import (
    FEW_FEATURES,
    LARGE_ROWS,
    PATIENT_ROUNDS,
    TINY_ROWS,
    USUAL_SHARE,
    USUAL_TOLERANCE,
    TreeParams,
)

PENALTIES = ("min_child_weight", "reg_lambda")
DEPENDENT = (
    *("n_estimators", "max_depth", "sampling", "subsample", "min_samples_leaf", "colsample_bynode"),
    "vector_leaves",
    "threshold_tolerance",
    *PENALTIES,
)
"""The parameters whose defaults are not constants."""
FIRST_RELEASE = {"vector_leaves": False, "threshold_tolerance": 0.0}
"""The values that the first release implies for parameters that it did not have."""
_ROWS_IN_TAIL, _LARGEST_LEAST_LEAF, _LEAST_LEAVES = 0.3, 100, 64


def defaults_for_shape(rows: int, features: int, boosting: str) -> dict[str, Any]:
    """Return the defaults for tiny and narrow tables, which the usual ones would starve, and for large ones.

    Many rows leave little to overfit, so column sampling only slows boosting down. A forest needs it all the same.
    """
    tiny = {"min_samples_leaf": 1, "reg_lambda": 1.0} if rows < TINY_ROWS else {}
    is_large = rows >= LARGE_ROWS and STRATEGIES[boosting].is_sequential
    return tiny | ({"colsample_bynode": 1.0} if is_large or features < FEW_FEATURES else {})


def defaults_for_levels(keywords: Mapping[str, Any], rows: int) -> dict[str, Any]:
    """Return a larger `min_samples_leaf` for extreme quantiles, which in a small leaf are just its extremes."""
    if keywords.get("objective") != "quantile" or "quantile" not in keywords:
        return {}
    tail = min(min(level, 1 - level) for level in TreeParams(quantile=keywords["quantile"]).quantile)
    least = round(min(_ROWS_IN_TAIL / tail, _LARGEST_LEAST_LEAF, rows / _LEAST_LEAVES))
    return {"min_samples_leaf": least} if least > TreeParams().min_samples_leaf else {}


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
    return defaults | chosen


def with_share(params: TreeParams, rows: int) -> TreeParams:
    """Replace ``subsample="auto"`` by a number, unless the table is large enough for an automatic sample."""
    if params.subsample != "auto" or plan_sample(params, rows):
        return params
    takes_all = rows < TINY_ROWS or params.sampling == "bootstrap"
    usual = STRATEGIES[params.boosting].defaults.get("subsample", 1.0 if takes_all else USUAL_SHARE)
    return replace(params, subsample=usual)


def favours_randomness(params: TreeParams, rows: int) -> bool:
    """Tell whether a fit's defaults include drawn thresholds, and vector leaves for a few classes.

    Both keep trees from fitting noise, which is not worth its time on a large table. A fit that samples no rows
    gets the plain algorithm.
    """
    return rows < MANY_ROWS and params.subsample != 1 and STRATEGIES[params.boosting].is_sequential


def settle_tolerance(params: TreeParams, rows: int) -> float:
    if params.threshold_tolerance is not None:
        return params.threshold_tolerance
    return USUAL_TOLERANCE if favours_randomness(params, rows) else 0.0
