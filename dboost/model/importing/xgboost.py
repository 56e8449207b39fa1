"""XGBoost's JSON."""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.importing.peer_model import CategorySplit, PeerModel, PeerTree, UnsupportedError
from dboost.model.input_types import InputType
from dboost.model.links import MULTI_LABEL, RATE

_Json = Mapping[str, Any]

_OBJECTIVES = {
    "reg:squarederror": ("squared_error", "identity"),
    "reg:linear": ("squared_error", "identity"),
    "reg:absoluteerror": ("absolute_error", "identity"),
    "reg:quantileerror": ("quantile", "sorted"),
    "reg:logistic": ("reg:logistic", RATE),
    "binary:logistic": ("binary", "logit"),
    "multi:softprob": ("multiclass", "softmax"),
    "multi:softmax": ("multiclass", "softmax"),
    "count:poisson": ("poisson", "log"),
    "reg:gamma": ("gamma", "log"),
    "reg:tweedie": ("tweedie", "log"),
    **dict.fromkeys(["rank:ndcg", "rank:map", "rank:pairwise"], ("lambdarank", "identity")),
    **{
        name: (name, "identity")
        for name in ("reg:pseudohubererror", "reg:squaredlogerror", "binary:logitraw")
    },
    **{name: (name, "log") for name in ("survival:aft", "survival:cox")},
}
"""Our name and link for each objective. A model of one that we lack still predicts."""
_WHOLE_TEXTS_SINCE = [3, 4]


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "learner" in document


def parse(document: _Json) -> PeerModel:
    learner = document["learner"]
    sizes, booster = learner["learner_model_param"], learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise UnsupportedError("the linear booster gblinear")
    forest = booster.get("gbtree", booster)["model"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    parameters, link = _objective(learner["objective"], outputs)
    # DART gives each tree a weight.
    weights = booster.get("weight_drop") or forest.get("weight_drop") or [1.0] * len(forest["trees"])
    trees = [_tree(tree, weight) for tree, weight in zip(forest["trees"], weights, strict=True)]
    if not 0 < outputs <= len(trees):
        raise UnsupportedError("no trees")
    by_output = [np.flatnonzero(np.equal(forest["tree_info"], x)) for x in range(outputs)]
    rounds = [[trees[index] for index in own] for own in zip(*by_output, strict=True)]
    columns = learner.get("feature_names") or [f"x{x}" for x in range(_checked_width(sizes["num_feature"]))]
    return PeerModel(
        "XGBoost",
        columns,
        _categories(learner.get("feature_types", ()), forest.get("cats", {}).get("enc"), document["version"]),
        parameters,
        link,
        _base_score(sizes["base_score"], link, outputs),
        rounds,
        _used_rounds(learner["attributes"], int(forest["gbtree_model_param"].get("num_parallel_tree", 1)))
        or len(rounds),
        InputType(absent_is_missing=True),
    )


def _checked_width(text: str) -> int:
    if int(text) > 10**6:
        raise UnsupportedError("over a million features")
    return int(text)


def _used_rounds(attributes: _Json, trees_a_round: int) -> int | None:
    """After early stopping, XGBoost's estimators predict with the best round, but a `Booster` with all."""
    if "scikit_learn" in attributes and "best_iteration" in attributes:
        return (int(attributes["best_iteration"]) + 1) * trees_a_round
    return None


def _objective(settings: _Json, outputs: int) -> tuple[dict[str, Any], str]:
    if settings["name"] not in _OBJECTIVES:
        raise UnsupportedError(f"the objective {settings['name']!r}")
    name, link = _OBJECTIVES[settings["name"]]
    parameters: dict[str, Any] = {"objective": name}
    if name == "tweedie":
        parameters["tweedie_power"] = float(settings["tweedie_regression_param"]["tweedie_variance_power"])
    if name == "quantile":
        if outputs > 1:
            raise UnsupportedError("several quantiles that only some versions of XGBoost sort")
        parameters["quantile"] = [float(settings["quantile_loss_param"]["quantile_alpha"].strip("[]() "))]
    return parameters, MULTI_LABEL if link == "logit" and outputs > 1 else link


def _base_score(text: str, link: str, outputs: int) -> Array:
    """XGBoost stores the prediction that it starts from, except under softmax, where it stores the scores."""
    start = np.broadcast_to(np.array(json.loads(text), np.float32), outputs).astype(np.float64)
    if link in ("logit", MULTI_LABEL, RATE):
        # This is in float32, as XGBoost has it, which matters for a chance near 1.
        return np.asarray(-np.log(1 / start.astype(np.float32) - 1), np.float64)
    return np.asarray(np.log(start)) if link == "log" else start


def _categories(
    types: list[str], stored: list[_Json] | None, version: list[int]
) -> dict[int, list[Any] | None]:
    """Only XGBoost 3.1 and later keep the categories of a frame."""
    positions = [position for position, kind in enumerate(types) if kind == "c"]
    return {
        position: _category_values(stored[position], version) if stored else None for position in positions
    }


def _category_values(stored: _Json, version: list[int]) -> list[Any] | None:
    if "offsets" not in stored:
        return list(stored["values"]) or None
    text = bytes(byte % 256 for byte in stored["values"])
    if version < _WHOLE_TEXTS_SINCE and not text.isascii():
        raise UnsupportedError("categories beyond ASCII that XGBoost before 3.4 cuts in the wrong places")
    return [text[start:stop].decode() for start, stop in pairwise(stored["offsets"])] or None


def _tree(fields: _Json, weight: float) -> PeerTree:
    if int(fields["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise UnsupportedError('the vector leaves of multi_strategy="multi_output_tree"')
    # A leaf's value stands in the place of its condition.
    conditions = np.array(fields["split_conditions"], np.float32)
    lefts, missing_right = np.array(fields["left_children"]), np.logical_not(fields["default_left"])
    spans = zip(*(fields.get(f"categories_{x}", ()) for x in ("nodes", "segments", "sizes")), strict=True)
    return PeerTree(
        lefts,
        np.array(fields["right_children"]),
        np.array(fields["split_indices"]),
        _thresholds(conditions),
        missing_right,
        np.where(lefts < 0, conditions, 0).astype(np.float64) * weight,
        np.array(fields["loss_changes"]),
        np.array(fields["sum_hessian"]),
        np.zeros(len(lefts), np.int64),
        {
            node: CategorySplit(
                frozenset(fields["categories"][start : start + size]), bool(missing_right[node])
            )
            for node, start, size in spans
        },
    )


def _thresholds(conditions: Array) -> Array:
    """XGBoost goes left if a number, rounded to float32, is below the condition. Return the largest such."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.nextafter(conditions, np.float32(-np.inf))
        middles = below.astype(np.float64) / 2 + conditions.astype(np.float64) / 2
        return np.where(middles.astype(np.float32) < conditions, middles, np.nextafter(middles, -np.inf))
