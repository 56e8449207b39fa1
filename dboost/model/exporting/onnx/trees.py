"""Trees as the attributes of ONNX's TreeEnsembleRegressor, which compares and adds in double precision.

Its successor, TreeEnsemble, has sets of categories, but ONNX Runtime 1.21 silently gets its results wrong.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.model.exporting.onnx.graph import tensor
from dboost.model.exporting.tree_sum import Feature, TreeSum
from dboost.model.tree import Tree, codes_apart_from_missing, missing_goes_right

CODE_SHIFT = 0.5
"""This is added to categories' codes, as ONNX Runtime 1.21 packs whole codes into masks and garbles large ones."""

_NODE = np.dtype(
    [
        ("nodeids", "i8"),
        ("treeids", "i8"),
        ("modes", "S10"),
        ("featureids", "i8"),
        ("truenodeids", "i8"),
        ("falsenodeids", "i8"),
        ("missing_value_tracks_true", "i8"),
        ("values", "f8"),  # A threshold, a category's code, or what a leaf adds.
    ]
)
_TERM = np.dtype([("treeids", "i8"), ("nodeids", "i8"), ("ids", "i8"), ("weights", "f8")])


def tree_attributes(model: TreeSum, outputs: int) -> dict[str, Any]:
    nodes = np.concatenate(
        [_converted(tree.nodes, number, model.features) for number, tree in enumerate(model.trees)]
    )
    is_leaf = nodes["modes"] == b"LEAF"
    leaves = np.split(nodes[is_leaf], np.flatnonzero(np.diff(nodes["treeids"][is_leaf])) + 1)
    terms = np.concatenate(list(map(_leaf_terms, leaves, model.trees, model.outputs)))
    return {
        "n_targets": outputs,
        **{f"nodes_{name}": nodes[name].tolist() for name in _NODE.names or () if name != "values"},
        "nodes_values_as_tensor": tensor(np.where(is_leaf, 0, nodes["values"])),
        **{f"target_{name}": terms[name].tolist() for name in ("treeids", "nodeids", "ids")},
        "target_weights_as_tensor": tensor(terms["weights"]),
    }


def _leaf_terms(leaves: Array, tree: Tree, output: int) -> Array:
    """List what each of a tree's leaves adds to each output that it serves."""
    weights = leaves["values"][:, None] if tree.vectors is None else tree.vectors
    terms = np.empty(weights.shape, _TERM)
    terms["treeids"], terms["nodeids"] = leaves["treeids"][:, None], leaves["nodeids"][:, None]
    terms["ids"], terms["weights"] = output if tree.vectors is None else np.arange(weights.shape[1]), weights
    return terms.ravel()


def _converted(nodes: Array, number: int, features: Sequence[Feature]) -> Array:
    """Convert one tree. A split on categories becomes a chain of equality tests that share their true branch."""
    is_split, missing_right = nodes["left"] > 0, missing_goes_right(nodes)
    sets = {
        node: codes_apart_from_missing(nodes[node], feature.categories)
        for node in np.flatnonzero(is_split)
        if (feature := features[nodes["feature"][node]]).encoding.categorical
    }
    lengths = np.ones(len(nodes), np.int64)
    lengths[list(sets)] = list(map(len, sets.values()))
    starts = np.cumsum(lengths) - lengths
    lefts, rights = starts[nodes["left"]], starts[nodes["left"] + is_split]

    plain = np.zeros(len(nodes), _NODE)
    plain["modes"], plain["featureids"] = np.where(is_split, b"BRANCH_LEQ", b"LEAF"), nodes["feature"]
    plain["truenodeids"], plain["falsenodeids"] = lefts, rights
    plain["missing_value_tracks_true"] = is_split & ~missing_right
    thresholds = np.where(nodes["threshold"] < LARGEST, nodes["threshold"], np.inf)
    plain["values"] = np.where(is_split, thresholds, nodes["value"])

    converted = np.repeat(plain, lengths)
    converted["nodeids"], converted["treeids"] = np.arange(len(converted)), number
    for node, codes in sets.items():
        chain = converted[starts[node] : starts[node] + len(codes)]
        found, otherwise = (lefts, rights) if missing_right[node] else (rights, lefts)
        chain["modes"], chain["missing_value_tracks_true"] = b"BRANCH_EQ", 0
        chain["values"] = codes + CODE_SHIFT
        chain["truenodeids"], chain["falsenodeids"] = found[node], [*chain["nodeids"][1:], otherwise[node]]
    return converted
