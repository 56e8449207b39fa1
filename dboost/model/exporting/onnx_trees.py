"""Trees as the attributes of ONNX's TreeEnsemble operator, in double precision."""

from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.exporting.onnx_graph import tensor
from dboost.model.exporting.summed import Summed, codes_apart_from_missing, missing_goes_right

_AT_MOST, _MEMBER = 0, 6


def tree_attributes(model: Summed, outputs: int) -> dict[str, Any]:
    """Splits and leaves are numbered apart. A split's true branch is the left, or that of its set."""
    trees = [_with_a_split(tree.nodes) for tree in model.trees]
    sizes = list(map(len, trees))
    nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
    is_leaf = nodes["left"] == 0
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    splits, lefts = nodes[~is_leaf], (nodes["left"] + np.repeat(roots, sizes))[~is_leaf]
    categorical = np.array([feature.encoding.categorical for feature in model.features] or [False])
    on_categories = categorical[splits["feature"]] & (splits["count"] >= 0)
    missing_left = ~missing_goes_right(splits)
    true_is_right = on_categories & missing_left
    trues, falses = lefts + true_is_right, lefts + ~true_is_right
    members = [
        member
        for split in splits[on_categories]
        for member in (*codes_apart_from_missing(split, model.features[split["feature"]].encoding), np.nan)
    ]
    return {
        "n_targets": outputs,
        "tree_roots": numbers[roots].tolist(),
        "nodes_featureids": splits["feature"].tolist(),
        "nodes_modes": tensor(np.where(on_categories, _MEMBER, _AT_MOST), np.uint8),
        "nodes_splits": tensor(np.where(splits["threshold"] < LARGEST, splits["threshold"], np.inf)),
        "nodes_missing_value_tracks_true": (missing_left & ~on_categories).astype(int).tolist(),
        "nodes_truenodeids": numbers[trues].tolist(),
        "nodes_trueleafs": is_leaf[trues].astype(int).tolist(),
        "nodes_falsenodeids": numbers[falses].tolist(),
        "nodes_falseleafs": is_leaf[falses].astype(int).tolist(),
        "leaf_targetids": np.repeat(np.arange(len(trees)) % outputs, sizes)[is_leaf].tolist(),
        "leaf_weights": tensor(nodes["value"][is_leaf]),
        **({"membership_values": tensor(members, np.float64)} if members else {}),
    }


def _with_a_split(nodes: Array) -> Array:
    """A root must be a split, so a lone leaf becomes both children of one, which a count of -1 marks."""
    if len(nodes) > 1:
        return nodes
    nodes = np.repeat(nodes, 3)
    nodes["left"][0], nodes["count"][0] = 1, -1
    return nodes
