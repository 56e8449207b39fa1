"""LightGBM's text, which has a header and then a block for each tree, in lines of ``key=value``."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.model.importing.peer_model import CategorySplit, PeerModel, PeerTree, UnsupportedError
from dboost.model.links import RATE

_Block = Mapping[str, str]

_OBJECTIVES = {
    "regression": ("squared_error", "identity"),
    "regression_l1": ("absolute_error", "identity"),
    "huber": ("huber", "identity"),
    "quantile": ("quantile", "sorted"),
    "binary": ("binary", "logit"),
    "cross_entropy": ("cross_entropy", RATE),
    "multiclass": ("multiclass", "softmax"),
    **{name: (name, "log") for name in ("poisson", "gamma", "tweedie")},
    **dict.fromkeys(["lambdarank", "rank_xendcg"], ("lambdarank", "identity")),
    **{name: (name, "identity") for name in ("fair", "mape", "custom")},
}
"""Our name and link for each objective. A model of one that we lack still predicts."""

# These are the bits of a split's decision_type. Two more say which values count as missing.
_ON_CATEGORIES, _MISSING_GOES_LEFT = 1, 2
_NONE_IS_MISSING, _ZERO_IS_MISSING = 0, 1


def recognises(content: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?tree\r?\nversion=", content) is not None


def parse(content: bytes) -> PeerModel:
    model, end, rest = content.decode("utf-8-sig").replace("\r\n", "\n").partition("\nend of trees\n")
    if not end:
        raise ValueError("the file ends among its trees")
    header, *blocks = map(_block, re.split(r"\nTree=\d+\n", model))
    settings = dict(re.findall(r"^\[(\w+): (.*)\]$", rest, re.MULTILINE))
    parameters, link, scale = _objective(header, settings)
    outputs, trees = int(header["num_tree_per_iteration"]), [_tree(block, scale) for block in blocks]
    if not 0 < outputs <= len(trees):
        raise UnsupportedError("no trees")
    rounds = [trees[start : start + outputs] for start in range(0, len(trees), outputs)]
    columns = header["feature_names"].split(" ")
    if columns == [f"Column_{position}" for position in range(len(columns))]:
        columns = [f"x{position}" for position in range(len(columns))]
    categories = _categories(header, settings, rest, columns)
    return PeerModel(
        "LightGBM", columns, categories, parameters, link, np.zeros(outputs), rounds, len(rounds)
    )


def _block(text: str) -> _Block:
    return {key: value for key, _, value in (line.partition("=") for line in text.split("\n"))}


def _objective(header: _Block, settings: _Block) -> tuple[dict[str, Any], str, float]:
    """Return the parameters, the link, and the factor by which LightGBM multiplies scores before the link."""
    theirs, *options = header.get("objective", "custom").split()
    if theirs not in _OBJECTIVES or "sqrt" in options:
        raise UnsupportedError("reg_sqrt" if "sqrt" in options else f"the objective {theirs!r}")
    name, link = _OBJECTIVES[theirs]
    parameters: dict[str, Any] = {"objective": name}
    if "average_output" in header:
        parameters["boosting"] = "forest"
    if name == "quantile":
        parameters["quantile"] = [float(settings["alpha"])]
    elif name == "huber":
        parameters["huber_delta"] = float(settings["alpha"])
    elif name == "tweedie":
        parameters["tweedie_power"] = float(settings["tweedie_variance_power"])
    scales = [float(option.removeprefix("sigmoid:")) for option in options if option.startswith("sigmoid:")]
    return parameters, link, scales[0] if scales else 1.0


def _categories(
    header: _Block, settings: _Block, rest: str, columns: Sequence[str]
) -> dict[int, Sequence[Any] | None]:
    """The file lists the categories of a frame's category columns, but does not say which columns those were."""
    ranges = header["feature_infos"].split(" ")
    positions = {position for position, text in enumerate(ranges) if text != "none" and text[0] != "["}
    positions |= {int(x) for x in settings.get("categorical_feature", "").split(",") if x.isdigit()}
    found = re.search(r"^pandas_categorical:(.*)$", rest, re.MULTILINE)
    if not (lists := found and json.loads(found[1])):
        return dict.fromkeys(sorted(positions))
    unmatched = UnsupportedError(
        "ordered categories, or a categorical_feature that differs from the frame's category columns"
    )
    if len(lists) != len(positions):
        raise unmatched
    categories = dict(zip(sorted(positions), lists, strict=True))
    for position, values in categories.items():
        if ranges[position] != "none" and max(map(int, ranges[position].split(":"))) >= len(values):
            raise unmatched
    return categories


def _tree(block: _Block, scale: float) -> PeerTree:
    """Put the splits first and then the leaves. LightGBM numbers them apart, and leaf k as -1 - k."""
    if block.get("is_linear", "0") != "0":
        raise UnsupportedError("the linear leaves of linear_tree")

    def numbers(key: str, dtype: type = np.float64) -> Array:
        return np.array(block.get(key, "").split(), dtype)

    def children(key: str) -> Array:
        return np.where((own := numbers(key, np.int64)) < 0, len(kinds) - 1 - own, own)

    def for_splits(values: Array, for_leaves: int = 0) -> Array:
        return np.pad(values, (0, len(leaves)), constant_values=for_leaves)

    kinds, thresholds, leaves = (
        numbers("decision_type", np.int64),
        numbers("threshold"),
        numbers("leaf_value"),
    )
    on_categories, missing = (kinds & _ON_CATEGORIES) > 0, kinds >> 2 & 3
    zero_goes_right = thresholds < 0
    missing_right = np.where(missing == _NONE_IS_MISSING, zero_goes_right, (kinds & _MISSING_GOES_LEFT) == 0)
    if (~on_categories & (missing == _ZERO_IS_MISSING) & (missing_right != zero_goes_right)).any():
        raise UnsupportedError("splits that set zero apart under zero_as_missing")
    words = numbers("cat_threshold", np.uint32).astype("<u4")
    sets = [
        frozenset(np.flatnonzero(np.unpackbits(words[start:stop].view(np.uint8), bitorder="little")).tolist())
        for start, stop in pairwise(numbers("cat_boundaries", np.int64))
    ]
    # LightGBM's listed categories go left, and missing values with the others. So those children swap.
    lefts, rights = children("left_child"), children("right_child")
    counts = np.resize(np.append(numbers("internal_count"), numbers("leaf_count")), len(kinds) + len(leaves))
    return PeerTree(
        for_splits(np.where(on_categories, rights, lefts), -1),
        for_splits(np.where(on_categories, lefts, rights), -1),
        for_splits(numbers("split_feature", np.int64)),
        for_splits(thresholds),
        for_splits(missing_right),
        np.append(np.zeros(len(kinds)), leaves * scale),
        for_splits(numbers("split_gain")),
        counts,  # LightGBM's SHAP values weigh nodes by their rows, and not by their hessians.
        counts,
        {
            int(node): CategorySplit(sets[int(thresholds[node])], False)
            for node in np.flatnonzero(on_categories)
        },
    )
