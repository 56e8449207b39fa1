"""Choosing each node's best split from its histogram. `nodes` are `NODE`s, and `features` `SPLIT_FEATURE`s."""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.binning import MISSING_BIN
from dboost.kernels.cells import COUNT, GRADIENT, HESSIAN
from dboost.kernels.hashing import mix
from dboost.kernels.jit import Array, inline, kernel

NODE = np.dtype(
    [
        ("output", "i4"),
        ("depth", "i4"),
        ("parent", "i4"),
        ("path", "u8"),  # A hash of the seed, the round, the output and the turns from the root.
        ("sums", "i8", 3),  # Gradient, hessian and count, in histogram units.
        ("value", "f8"),  # The Newton step, before the learning rate.
        ("lowest", "f8"),  # Monotone constraints bound the values of this node and of those below it.
        ("highest", "f8"),
        ("gain", "f8"),
        ("feature", "i4"),  # -1 until a split is found.
        ("last_left", "i4"),  # The highest bin that a split on numbers sends left.
        ("goes_right", "u8", 4),  # A bit for each bin.
        ("left_sums", "i8", 3),
        ("left", "i4"),  # 0 until the split is made. The right child follows the left.
        ("slot", "i4"),  # Where the node's histogram is kept, or -1.
    ],
    align=True,
)

SPLIT_FEATURE = np.dtype(
    [
        ("start", "i8"),  # The feature's cells in a histogram run from start to stop.
        ("stop", "i8"),
        ("direction", "i1"),  # The sign of the feature's monotone constraint, or 0.
        ("categorical", "?"),
        ("large", "?"),  # Whether its categories pay `category_cost`.
    ],
    align=True,
)

_ROUNDING = 1e-13  # A smaller share of the children's scores is rounding error, not gain.


class SplitParams(NamedTuple):
    """The value of one integer unit of a histogram, and the parameters by which a split is judged."""

    gradient_step: float
    hessian_step: float
    reg_lambda: float
    reg_alpha: float
    min_child_weight: float
    min_samples_leaf: int
    min_split_gain: float
    category_smoothing: float
    category_cost: float
    """Each category of a large vocabulary brings this much gain by chance, so it is taken off."""


@inline
def _newton_step(
    gradient: float, hessian: float, lowest: float, highest: float, rules: SplitParams
) -> tuple[float, float]:
    """Return a leaf's best value within bounds, and its score, which is twice the loss that the value removes.

    It has no branches, so that `_scan` vectorises.
    """
    total, alpha = gradient * rules.gradient_step, rules.reg_alpha
    shrinkage = alpha if total > alpha else total
    shrinkage = -alpha if total < -alpha else shrinkage
    curvature = hessian * rules.hessian_step + rules.reg_lambda
    value = (shrinkage - total) / curvature
    value = value if curvature > 0.0 else 0.0
    value = lowest if value < lowest else value
    value = highest if value > highest else value
    return value, -(2.0 * (total * value + alpha * abs(value)) + curvature * value * value)


@inline
def _step_of(sums: Array, node: Any, rules: SplitParams) -> tuple[float, float]:
    return _newton_step(float(sums[GRADIENT]), float(sums[HESSIAN]), node["lowest"], node["highest"], rules)


@inline
def _scan(
    cells: Array,
    order: Array,
    missing_left: bool,
    direction: float,
    node: Any,
    rules: SplitParams,
    best: float,
    work: Array,
) -> tuple[float, int]:
    """Try sending each prefix of `order` left. Return the best score above `best` and its number of bins, or 0."""
    gradient = cells[MISSING_BIN, GRADIENT] * missing_left
    hessian = cells[MISSING_BIN, HESSIAN] * missing_left
    count = cells[MISSING_BIN, COUNT] * missing_left
    for i in range(len(order)):
        gradient += cells[order[i], GRADIENT]
        hessian += cells[order[i], HESSIAN]
        count += cells[order[i], COUNT]
        work[i], work[256 + i], work[512 + i] = gradient, hessian, count
    sums, lowest, highest = node["sums"], node["lowest"], node["highest"]
    all_gradient, all_hessian, all_count = float(sums[GRADIENT]), float(sums[HESSIAN]), float(sums[COUNT])
    least_count, least_hessian = float(rules.min_samples_leaf), rules.min_child_weight / rules.hessian_step
    for i in range(len(order)):
        left_hessian, left_count = work[256 + i], work[512 + i]
        left, left_score = _newton_step(work[i], left_hessian, lowest, highest, rules)
        right, right_score = _newton_step(
            all_gradient - work[i], all_hessian - left_hessian, lowest, highest, rules
        )
        allowed = (left_count >= least_count) & (all_count - left_count >= least_count)
        allowed &= (left_hessian >= least_hessian) & (all_hessian - left_hessian >= least_hessian)
        work[768 + i] = left_score + right_score if allowed & (direction * (right - left) >= 0.0) else -np.inf
    taken = 0
    for i in range(len(order)):
        if work[768 + i] > best:
            best, taken = work[768 + i], i + 1
    return best, taken


@inline
def _may_beat(
    cells: Array, missing_left: bool, node: Any, rules: SplitParams, best: float, work: Array
) -> bool:
    """Return False only if no threshold could score above `best`, even with no constraints.

    It needs no division and no list of bins, and spares most features their `_scan`.
    """
    gradient = cells[MISSING_BIN, GRADIENT] * missing_left
    hessian = cells[MISSING_BIN, HESSIAN] * missing_left
    for code in range(1, len(cells)):
        gradient += cells[code, GRADIENT]
        hessian += cells[code, HESSIAN]
        work[code - 1], work[255 + code] = gradient, hessian
    all_gradient, all_hessian = float(node["sums"][GRADIENT]), float(node["sums"][HESSIAN])
    bar, beaten = best * (1 - 1e-9), 0
    for i in range(len(cells) - 1):
        left, right = work[i] * rules.gradient_step, (all_gradient - work[i]) * rules.gradient_step
        left_curvature = work[256 + i] * rules.hessian_step + rules.reg_lambda
        right_curvature = (all_hessian - work[256 + i]) * rules.hessian_step + rules.reg_lambda
        score = left * left * right_curvature + right * right * left_curvature
        beaten += score < bar * (left_curvature * right_curvature)
    return beaten < len(cells) - 1


@inline
def _order_bins(cells: Array, categorical: bool, rules: SplitParams, order: Array, ratios: Array) -> int:
    """List the bins that hold rows, except the missing one. Numbers go by value, categories by mean gradient."""
    size = 0
    for code in range(1, len(cells)):
        order[size] = code
        size += cells[code, COUNT] != 0
    for i in range(size if categorical else 0):
        code = order[i]
        curvature = cells[code, HESSIAN] * rules.hessian_step + rules.category_smoothing
        ratio = cells[code, GRADIENT] / curvature if curvature > 0.0 else 0.0
        while i > 0 and ratios[i - 1] > ratio:
            order[i], ratios[i] = order[i - 1], ratios[i - 1]
            i -= 1
        order[i], ratios[i] = code, ratio
    return size


@inline
def _record(node: Any, cells: Array, order: Array, taken: int, missing_left: bool, categorical: bool) -> None:
    """Describe the split that sends the first `taken` bins of `order` left."""
    for lane in range(3):
        node["left_sums"][lane] = cells[MISSING_BIN, lane] * missing_left
        for i in range(taken):
            node["left_sums"][lane] += cells[order[i], lane]
    if cells[MISSING_BIN, COUNT] == 0:
        missing_left = 2 * node["left_sums"][HESSIAN] >= node["sums"][HESSIAN]
    # Numbers split midway through the bins that the node lacks. Categories that it lacks go as missing.
    last_left = (order[taken - 1] + order[taken] - 1) // 2 if taken < len(order) else len(cells) - 1
    node["last_left"] = last_left
    words = node["goes_right"]
    for word in range(4):
        words[word] = 0
    for code in range(len(cells)):
        right = not missing_left if categorical or code == MISSING_BIN else code > last_left
        words[code >> 6] |= np.uint64(right) << np.uint64(code & 63)
    for i in range(len(order) if categorical else 0):
        if (i < taken) != missing_left:
            words[order[i] >> 6] ^= np.uint64(1) << np.uint64(order[i] & 63)


@inline
def _find_split(
    node: Any, histogram: Array, features: Array, allowed: Array, rules: SplitParams, work: Array
) -> None:
    """Record a node's best split. Among equal splits, the first feature and then the lowest threshold wins."""
    order = np.empty(256, np.uint8)
    node["value"], own_score = _step_of(node["sums"], node, rules)
    best = own_score + abs(own_score) * _ROUNDING + rules.min_split_gain
    for number in range(len(features)):
        if not allowed[number]:
            continue
        feature = features[number]
        cells = histogram[feature["start"] : feature["stop"]]
        for side in range(2 if cells[MISSING_BIN, COUNT] else 1):
            if not (feature["categorical"] or _may_beat(cells, side == 1, node, rules, best, work)):
                continue
            present = order[: _order_bins(cells, feature["categorical"], rules, order, work)]
            cost = rules.category_cost * (len(present) - 1) if feature["large"] else 0.0
            score, taken = _scan(
                cells, present, side == 1, float(feature["direction"]), node, rules, best + cost, work
            )
            if taken:
                best = score - cost
                node["feature"], node["gain"] = number, best - own_score
                _record(node, cells, present, taken, side == 1, feature["categorical"])


@kernel
def find_splits(
    nodes: Array, siblings: Array, histograms: Array, features: Array, allowed: Array, rules: SplitParams
) -> None:
    """Give nodes their values and their best splits. `histograms` is int64 of shape (slots, cells, 3).

    A row of `siblings` has a node whose histogram is filled, and then -1 or its sibling, whose slot still holds
    the parent's histogram. `allowed` is bool of shape (len(siblings), 2, features), and marks the features to
    try.
    """
    work = np.empty(1024)
    for index in range(len(siblings)):
        filled = nodes[siblings[index, 0]]
        own = histograms[filled["slot"]]
        for cell in range(features[0]["stop"] if filled["depth"] == 0 else 0):
            for lane in range(3):
                filled["sums"][lane] += own[cell, lane]
        for side in range(1 + (siblings[index, 1] >= 0)):
            node = nodes[siblings[index, side]]
            cells, less = histograms[node["slot"]].reshape(-1), own.reshape(-1)
            for i in range(len(cells) if side else 0):
                cells[i] -= less[i]
            _find_split(node, histograms[node["slot"]], features, allowed[index, side], rules, work)


@kernel
def make_children(
    nodes: Array, parents: Array, first_child: int, features: Array, rules: SplitParams
) -> None:
    """Split ``nodes[parents]`` into zeroed nodes from `first_child` on."""
    for index in range(len(parents)):
        parent = nodes[parents[index]]
        first = first_child + 2 * index
        parent["left"] = first
        for side in range(2):
            child = nodes[first + side]
            child["output"], child["depth"] = parent["output"], parent["depth"] + 1
            child["parent"], child["path"] = parents[index], mix(parent["path"], side)
            child["lowest"], child["highest"] = parent["lowest"], parent["highest"]
            child["feature"] = child["slot"] = -1
            for lane in range(3):
                left = parent["left_sums"][lane]
                child["sums"][lane] = parent["sums"][lane] - left if side else left
            child["value"], _ = _step_of(child["sums"], parent, rules)
        direction = features[parent["feature"]]["direction"]
        if direction != 0:
            low, high = nodes[first + (direction < 0)], nodes[first + (direction > 0)]
            low["highest"] = high["lowest"] = (low["value"] + high["value"]) / 2
