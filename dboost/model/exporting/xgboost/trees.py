"""Trees as XGBoost's JSON holds them, with their shapes and covers."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.exporting.tree_sum import TreeSum
from dboost.model.exporting.xgboost.inputs import XGBoostInputs
from dboost.model.float32 import LARGEST_FLOAT32, float32_limits
from dboost.model.tree import codes_apart_from_missing, missing_goes_right

_NO_PARENT = 2**31 - 1
_BELOW_ALL = -1e39  # Reads as the float32 minus infinity, for which JSON has no word.


def write_trees(model: TreeSum, inputs: XGBoostInputs, scale: float) -> Iterator[dict[str, Any]]:
    """Yield each tree's JSON, with its values multiplied by `scale`."""
    categorical = _categorical(model)
    positions, zeros = np.array(inputs.positions or [0]), _zeros(inputs)
    for number, tree in enumerate(model.trees):
        nodes, swapped = _oriented(tree.nodes, categorical)
        is_split = nodes["left"] > 0
        on_categories = is_split & categorical[nodes["feature"]]
        at_threshold = is_split & ~on_categories & ~swapped
        values = _as_float32(scale * nodes["value"])
        conditions = np.select([~is_split, on_categories], [values, 0.0], _BELOW_ALL)
        conditions[at_threshold] = _as_float32(float32_limits(nodes["threshold"][at_threshold]))
        default_left = is_split & (_absent_goes_right(nodes, categorical, zeros) == swapped)
        yield {
            "id": number,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(len(inputs.names)),
                "num_nodes": str(len(nodes)),
                "size_leaf_vector": "1",
            },
            **_write_shape(nodes),
            "split_indices": (positions[nodes["feature"]] * is_split).tolist(),
            "split_type": on_categories.astype(int).tolist(),
            "split_conditions": conditions.tolist(),
            "default_left": default_left.astype(int).tolist(),
            "base_weights": values.tolist(),
            "loss_changes": _as_float32(nodes["gain"]).tolist(),
            "sum_hessian": _as_float32(nodes["cover"]).tolist(),
            **_write_sets(nodes, np.flatnonzero(on_categories), model, inputs),
        }


def features_that_part_zero_from_missing(model: TreeSum, inputs: XGBoostInputs) -> list[int]:
    """Return the sparse features at which some split sends an absent entry one way, and NaN the other."""
    splits = np.concatenate([tree.splits for tree in model.trees])
    parted = _absent_goes_right(splits, _categorical(model), _zeros(inputs)) != missing_goes_right(splits)
    return list(np.unique(splits["feature"][parted]).tolist())


def _categorical(model: TreeSum) -> Array:
    return np.array([feature.encoding.categorical for feature in model.features] or [False])


def _zeros(inputs: XGBoostInputs) -> Array:
    """Return what an absent entry stands for in each feature, with NaN where it is a missing value."""
    return np.array([inputs.zeros.get(number, np.nan) for number in range(max(1, len(inputs.positions)))])


def _absent_goes_right(nodes: Array, categorical: Array, zeros: Array) -> Array:
    """Choose the one default direction that XGBoost has for NaN and absent entries. A sparse column's is zero's."""
    zero, goes_right = zeros[nodes["feature"]], missing_goes_right(nodes)
    goes_right = np.where(np.isnan(zero), goes_right, zero > nodes["threshold"])
    for node in np.flatnonzero(categorical[nodes["feature"]] & ~np.isnan(zero)):
        word, bit = divmod(int(zero[node]) + 1, 64)
        goes_right[node] = int(nodes["goes_right"][node, word]) >> bit & 1
    return goes_right


def _oriented(nodes: Array, categorical: Array) -> tuple[Array, Array]:
    """Return the nodes in XGBoost's order, and which of them have their children swapped.

    XGBoost sends an unknown code left, so missing categories must go left too. And no limit sends infinity
    left, so a split that only sets missing values apart sends all numbers right.
    """
    swapped = (nodes["left"] > 0) & np.where(
        categorical[nodes["feature"]], missing_goes_right(nodes), nodes["threshold"] >= LARGEST
    )
    order, lefts = np.arange(len(nodes)), nodes["left"][swapped]
    order[lefts], order[lefts + 1] = lefts + 1, lefts
    return nodes[order], swapped[order]


def _write_shape(nodes: Array) -> dict[str, Any]:
    is_split, parents = nodes["left"] > 0, np.full(len(nodes), _NO_PARENT)
    parents[nodes["left"][is_split]] = parents[nodes["left"][is_split] + 1] = np.flatnonzero(is_split)
    return {
        "parents": parents.tolist(),
        "left_children": np.where(is_split, nodes["left"], -1).tolist(),
        "right_children": np.where(is_split, nodes["left"] + 1, -1).tolist(),
    }


def _write_sets(nodes: Array, splits: Array, model: TreeSum, inputs: XGBoostInputs) -> dict[str, Any]:
    """Write the categories that each of these splits sends right."""
    sets = []
    for node in nodes[splits]:
        ours = codes_apart_from_missing(node, model.features[node["feature"]].categories)
        sets.append(sorted(inputs.codes[node["feature"]][ours].tolist()))
    sizes = list(map(len, sets))
    return {
        "categories": [code for codes in sets for code in codes],
        "categories_nodes": splits.tolist(),
        "categories_segments": [0, *accumulate(sizes)][:-1],
        "categories_sizes": sizes,
    }


def _as_float32(values: Array) -> Array:
    """Round to the shortest decimals that read as the nearest float32, because XGBoost misreads longer ones."""
    rounded = np.clip(values, -LARGEST_FLOAT32, LARGEST_FLOAT32).astype(np.float32)
    return np.asarray(rounded.astype(str), np.float64)
