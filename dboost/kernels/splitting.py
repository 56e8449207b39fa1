"""Choosing a node's best split on one feature, from the running sums that `dboost.kernels.cells` describes.

A `node` is a `NODE`, and a `feature` is a `SPLIT_FEATURE`.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.binning import MISSING_BIN
from dboost.kernels.cells import COUNT, GRADIENT, HESSIAN, lanes_of
from dboost.kernels.hashing import mix, unit_interval
from dboost.kernels.intrinsics import bits_float
from dboost.kernels.jit import Array, inline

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
        ("forgone", "f8"),  # How much less the drawn threshold gains than the feature's best.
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
_SAFETY = 1 - 1e-6  # This covers the rounding in `_may_beat`.
_MOST_FORGONE = 0.5  # A drawn threshold gives up at most this share of the best one's gain.
_THRESHOLD_SALT = np.uint64(0xD4A3)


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
    tolerance: float
    """A threshold that scores at most this much below a feature's best may be drawn in its place."""


@inline
def _newton_step(
    gradient: float, hessian: float, lowest: float, highest: float, rules: SplitParams
) -> tuple[float, float]:
    """Return a leaf's best value within bounds, and its score, which is twice the loss that the value removes.

    It has no branches, so that `score_thresholds` vectorises.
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
def step_of(sums: Array, node: Any, rules: SplitParams) -> tuple[float, float]:
    """Return the value and the score of a leaf that has these sums, within a node's bounds."""
    return _newton_step(float(sums[GRADIENT]), float(sums[HESSIAN]), node["lowest"], node["highest"], rules)


@inline
def score_to_beat(own_score: float, rules: SplitParams) -> float:
    return own_score + abs(own_score) * _ROUNDING + rules.min_split_gain


@inline
def _to_float(value: int) -> float:
    """Return ``float(value)`` by adding its two halves, because few CPUs can convert a vector of int64."""
    low = bits_float((value & 0xFFFFFFFF) | 0x4330000000000000)  # 2^52 plus the low half.
    high = bits_float(((value >> 32) & 0xFFFFFFFF) ^ 0x4530000080000000)  # 2^84 + 2^63 plus the high half.
    return float((high - (2.0**84 + 2.0**63 + 2.0**52)) + low)


class Children(NamedTuple):
    """What is the same for all of a feature's thresholds, given the side that missing values go to."""

    less_gradient: int
    less_hessian: int
    """These are taken from the running sums to give the left child's sums."""
    all_gradient: float
    all_hessian: float
    first: int
    stop: int
    """With one of these bins as the last to go left, both children have enough rows, and the left has values."""


@inline
def _first_with(counts: Array, rows: int) -> int:
    """Return the first bin whose running count is at least `rows`, or the number of bins."""
    below, size = 0, len(counts)
    while size > 0:  # This binary search has no branch that depends on the counts.
        half = size // 2
        below += (size - half) * (counts[np.uint64(below + half)] < rows)
        size = half
    return below


@inline
def children_of(sums: Array, missing_right: bool, node: Any, rules: SplitParams) -> Children:
    gradients, hessians, counts = lanes_of(sums)
    less_count = counts[MISSING_BIN] * missing_right
    return Children(
        gradients[MISSING_BIN] * missing_right,
        hessians[MISSING_BIN] * missing_right,
        float(node["sums"][GRADIENT]),
        float(node["sums"][HESSIAN]),
        _first_with(counts, max(less_count + rules.min_samples_leaf, counts[MISSING_BIN] + 1)),
        _first_with(counts, less_count + node["sums"][COUNT] - rules.min_samples_leaf + 1),
    )


@inline
def _may_beat(sums: Array, children: Children, rules: SplitParams, best: float) -> bool:
    """Return False only if no threshold could score above `best`, even with no bounds on the values.

    It spares most features `score_thresholds`. If the children have gradients l and r and curvatures a and b, their
    score is l^2 / a + r^2 / b. That equals t^2 / s + (l - a t / s)^2 s / (a b), where t = l + r and s = a + b are
    the same for all thresholds, so the loop needs no division. All of it is in the histogram's units.
    """
    gradients, hessians, _ = lanes_of(sums)
    less_gradient, less_hessian, all_gradient, all_hessian, first, stop = children
    penalty = rules.reg_lambda / rules.hessian_step
    curvature = all_hessian + 2 * penalty
    mean = all_gradient / curvature
    bar = best * _SAFETY * (rules.hessian_step / rules.gradient_step / rules.gradient_step)
    bar = (bar - all_gradient * mean) / curvature
    if not (0.0 < bar < 1e100 and 0.0 < curvature < 1e100):
        return True
    hopeful = 0
    for i in range(np.uint64(first), np.uint64(stop)):
        gradient, hessian = _to_float(gradients[i] - less_gradient), _to_float(hessians[i] - less_hessian)
        left, right = hessian + penalty, all_hessian - hessian + penalty
        excess = gradient - left * mean
        hopeful += excess * excess >= bar * left * right
    return hopeful > 0


@inline
def score_thresholds(
    sums: Array,
    children: Children,
    direction: float,
    node: Any,
    rules: SplitParams,
    scores: Array,
    first: int,
    stride: int,
) -> None:
    """Score every `stride`th bin from `first` on as the last to go left. One that is not allowed gets -infinity."""
    gradients, hessians, _ = lanes_of(sums)
    less_gradient, less_hessian, all_gradient, all_hessian, _, stop = children
    lowest, highest = node["lowest"], node["highest"]
    least_hessian = rules.min_child_weight / rules.hessian_step
    for i in range(np.uint64(first), np.uint64(stop), np.uint64(stride)):
        gradient, hessian = _to_float(gradients[i] - less_gradient), _to_float(hessians[i] - less_hessian)
        left, left_score = _newton_step(gradient, hessian, lowest, highest, rules)
        right, right_score = _newton_step(
            all_gradient - gradient, all_hessian - hessian, lowest, highest, rules
        )
        allowed = (hessian >= least_hessian) & (all_hessian - hessian >= least_hessian)
        scores[i] = left_score + right_score if allowed & (direction * (right - left) >= 0.0) else -np.inf


@inline
def best_threshold(scores: Array, children: Children, best: float) -> tuple[float, int]:
    """Return the best score above `best` and the first bin that has it, or else `best` and 0."""
    last = 0
    for i in range(children.first, children.stop):
        if scores[i] > best:
            best, last = scores[i], i
    return best, last


@inline
def draw_threshold(
    node: Any, sums: Array, feature: Any, scores: Array, children: Children, best: int, rules: SplitParams
) -> int:
    """Draw one of the bins that score about as well as the bin `best`, and record what that costs the node.

    Noise decides which of them scores best, and later trees would cut at the same place again and again. Cuts that
    are spread over all of them add up to a smoother function.
    """
    node["forgone"] = 0.0
    if feature["categorical"] or not rules.tolerance > 0.0:
        return best
    counts = lanes_of(sums)[COUNT]
    if counts[best] == counts[len(counts) - 1]:  # This split sets the missing values apart, and no others.
        return best
    own_score = step_of(node["sums"], node, rules)[1]
    slack, most = rules.tolerance, _MOST_FORGONE * (scores[best] - own_score)
    bar, least = scores[best] - (slack if slack < most else most), score_to_beat(own_score, rules)
    bar = bar if bar > least else least
    count = 0
    for i in range(np.uint64(children.first), np.uint64(children.stop)):
        count += scores[i] > bar
    to_skip = np.int64(unit_interval(mix(node["path"] ^ _THRESHOLD_SALT, 0)) * count)
    for drawn in range(children.first, children.stop):
        to_skip -= scores[drawn] > bar
        if to_skip < 0:
            node["forgone"] = scores[best] - scores[drawn]
            return drawn
    return best


# The categories that hold rows are sorted by mean gradient in three steps, which work in `integers` and `ratios`.


@inline
def list_categories(sums: Array, rules: SplitParams, integers: Array, ratios: Array) -> int:
    """Write the bins of the categories that hold rows, and their mean gradients. Returns how many there are."""
    gradients, hessians, counts = lanes_of(sums)
    size = 0
    for code in range(1, len(counts)):
        curvature = (hessians[code] - hessians[code - 1]) * rules.hessian_step + rules.category_smoothing
        ratios[size] = (gradients[code] - gradients[code - 1]) / curvature if curvature > 0.0 else 0.0
        integers[size] = code
        size += counts[code] != counts[code - 1]
    return size


@inline
def sorted_categories(size: int, integers: Array) -> tuple[Array, Array]:
    """Return the running sums of the sorted categories and their bins. The missing bin comes first in both."""
    return integers[512 : 515 + 3 * size], integers[256 : 257 + size]


@inline
def rank_category(i: int, size: int, integers: Array, ratios: Array) -> None:
    """Put one listed category in its place. Counting its rank vectorises, and so is faster than sorting."""
    ratio, rank = ratios[i], 1
    for other in range(size):
        rank += (ratios[other] < ratio) | ((ratios[other] == ratio) & (other < i))
    sorted_categories(size, integers)[1][rank] = integers[i]


@inline
def order_sums(lane: int, size: int, sums: Array, integers: Array) -> None:
    """Write the running gradients, hessians or counts of the sorted categories."""
    ordered, order = sorted_categories(size, integers)
    source, target = lane * (len(sums) // 3), lane * len(order)
    total = ordered[target] = sums[source + MISSING_BIN]
    for i in range(1, len(order)):
        total += sums[source + order[i]] - sums[source + order[i] - 1]
        ordered[target + i] = total


@inline
def cost_of(feature: Any, order: Array, rules: SplitParams) -> float:
    """Return the score that a split on these sorted categories would make by chance."""
    return rules.category_cost * (len(order) - 2) if feature["large"] else 0.0


@inline
def record_split(node: Any, sums: Array, order: Array, bins: int, last: int, missing_right: bool) -> None:
    """Describe the split that sends `sums` left as far as `last`. `order` is empty unless they are categories'."""
    size, counts = len(sums) // 3, lanes_of(sums)[COUNT]
    for lane in range(3):
        node["left_sums"][lane] = sums[lane * size + last] - sums[lane * size + MISSING_BIN] * missing_right
    if counts[MISSING_BIN] == 0:
        missing_right = 2 * node["left_sums"][HESSIAN] < node["sums"][HESSIAN]
    # Numbers split midway through the bins that the node lacks. Categories that it lacks go as missing.
    following = last + 1
    while following < size and counts[following] == counts[last]:
        following += 1
    node["last_left"] = (last + following - 1) // 2 if following < size else bins - 1
    first_right = node["last_left"] + 1 if len(order) == 0 else 0 if missing_right else bins
    words = node["goes_right"]
    for word in range(4):
        words[word] = _low_bits(bins - 64 * word) & ~_low_bits(first_right - 64 * word)
    words[0] |= np.uint64(missing_right)
    for i in range(1, len(order)):
        if (i <= last) == missing_right:
            words[order[i] >> 6] ^= np.uint64(1) << np.uint64(order[i] & 63)


@inline
def _low_bits(count: int) -> Any:
    return np.uint64(-1 if count >= 64 else (1 << max(count, 0)) - 1)


@inline
def try_feature(
    node: Any, sums: Array, feature: Any, rules: SplitParams, best: float, integers: Array, floats: Array
) -> tuple[float, bool]:
    """Record a feature's best split if it scores above `best`. Return the best score, and whether it did.

    Among equal splits the lowest threshold wins. A feature competes with its best score, whichever threshold is
    then drawn. `integers` is room for 1280 int64, and `floats` for 256 float64.
    """
    bins, order, is_better = len(sums) // 3, integers[:0], False
    if feature["categorical"]:
        size = list_categories(sums, rules, integers, floats)
        for i in range(size):
            rank_category(i, size, integers, floats)
        for lane in range(3):
            order_sums(lane, size, sums, integers)
        sums, order = sorted_categories(size, integers)
    cost = cost_of(feature, order, rules)
    for side in range(2 if lanes_of(sums)[COUNT][MISSING_BIN] else 1):
        children = children_of(sums, side == 0, node, rules)
        if children.first < children.stop and _may_beat(sums, children, rules, best + cost):
            score_thresholds(
                sums, children, float(feature["direction"]), node, rules, floats, children.first, 1
            )
            score, last = best_threshold(floats, children, best + cost)
            if last:
                best, is_better = score - cost, True
                last = draw_threshold(node, sums, feature, floats, children, last, rules)
                record_split(node, sums, order, bins, last, side == 0)
    return best, is_better
