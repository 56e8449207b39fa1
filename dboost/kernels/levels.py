"""The reducer's work on one level of a round's trees: searching the nodes for splits, and making their children.

`nodes` are `NODE`s, and `features` are `SPLIT_FEATURE`s. A *fill* is a row of three integers: the node whose
histogram the shards fill, the sibling that gets its own by subtraction, and the slot that holds their parent's.
The last two are -1 if there is no such sibling.
"""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import COUNT, read_running_sums
from dboost.kernels.feature_choice import FeatureChoice, choose_for_node
from dboost.kernels.hashing import mix
from dboost.kernels.intrinsics import atomic_add
from dboost.kernels.jit import Array, inline, kernel
from dboost.kernels.splitting import SplitParams, score_to_beat, step_of, try_feature
from dboost.kernels.views import borrowed

FILLED, SIBLING, PARENT_SLOT = range(3)


class LevelLimits(NamedTuple):
    max_depth: int
    likely_gain: float
    """Splits that gain less wait until no other does."""
    batch: int
    """The most fills at a time. A node's two children need room for two."""
    slots: int
    """The most histograms that are kept."""


class SearchBuffers(NamedTuple):
    """One thread's room for `find_splits`."""

    sums: Array
    integers: Array
    floats: Array
    allowed: Array
    keys: Array

    @classmethod
    def of(cls, features: int) -> "SearchBuffers":
        sums, integers = np.empty((2, 3 * 256), np.int64), np.empty(1280, np.int64)
        return cls(
            sums, integers, np.empty(256), np.empty((2, features), bool), np.empty(features, np.uint64)
        )


@inline
def _place_of(node: Any, feature: Any, kept: Array, spare: Array) -> Array:
    """Return where a node's running sums of one feature go. Those of a node with no slot never leave the cache."""
    start, stop = 3 * feature["start"], 3 * feature["stop"]
    return kept[node["slot"]][start:stop] if node["slot"] >= 0 else spare[: stop - start]


@inline
def _read_root_sums(
    root: Any, partials: Array, index: int, features: Array, of_tree: Array, spare: Array
) -> None:
    """Copy a root's sums from the end of the running sums of any feature that was filled."""
    feature = features[of_tree.argmax()]
    sums = spare[: 3 * (feature["stop"] - feature["start"])]
    read_running_sums(partials, index, features[-1]["stop"], feature["start"], sums, sums)
    for lane in range(3):
        root["sums"][lane] = sums[(lane + 1) * (len(sums) // 3) - 1]


@kernel
def find_splits(
    nodes: Array,
    fills: Array,
    partials: Array,
    kept: Array,
    features: Array,
    choice: FeatureChoice,
    rules: SplitParams,
    found: Array,
    taken: Array,
    buffers: SearchBuffers,
) -> None:
    """Take tasks from the shared counter `taken`. A task searches one range of features for one fill's nodes.

    `found` has the shape (fills, ranges, 2), and gets copies of the nodes with their best splits, whose gain is
    the children's score for now. `partials` is the table of the filled histograms, and `kept` has a row of
    running sums for each slot. Among equal splits, the first feature wins.
    """
    partials, kept, choice, buffers = borrowed((partials, kept, choice, buffers))
    spare, integers, floats, allowed, keys = buffers
    size, ranges = features[-1]["stop"], found.shape[1]
    while True:
        index, part = divmod(atomic_add(taken, 0, 1), ranges)
        if index >= len(fills):
            return
        sides = 1 + (fills[index, SIBLING] >= 0)
        of_tree = choice.of_trees[nodes[fills[index, FILLED]]["output"]]
        for side in range(sides):
            found[index, part, side] = nodes[fills[index, side]]
            node = found[index, part, side]
            choose_for_node(nodes, fills[index, side], choice, allowed[side], keys)
            if node["depth"] == 0:
                _read_root_sums(node, partials, index, features, of_tree, spare[0])
            node["gain"] = score_to_beat(step_of(node["sums"], node, rules)[1], rules)
        filled, other = found[index, part, 0], found[index, part, sides - 1]
        is_kept = filled["slot"] >= 0 or other["slot"] >= 0
        for number in range(len(features) * part // ranges, len(features) * (part + 1) // ranges):
            if not (of_tree[number] if is_kept else allowed[0, number] | allowed[sides - 1, number]):
                continue
            feature = features[number]
            own = _place_of(filled, feature, kept, spare[0])
            parent = kept[fills[index, PARENT_SLOT]][3 * feature["start"] :] if sides == 2 else own
            read_running_sums(partials, index, size, feature["start"], own, parent)
            for side in range(sides):
                node = found[index, part, side]
                sums = _place_of(node, feature, kept, spare[side])
                if side and node["slot"] >= 0:  # The sibling has taken over its parent's slot.
                    for i in range(len(sums)):
                        sums[i] -= own[i]
                elif side:
                    for i in range(len(sums)):
                        sums[i] = parent[i] - own[i]
                if allowed[side, number] and node["sums"][COUNT] >= 2 * rules.min_samples_leaf:
                    node["gain"], is_better = try_feature(
                        node, sums, feature, rules, node["gain"], integers, floats
                    )
                    if is_better:
                        node["feature"] = number


@kernel
def list_searches(nodes: Array, fills: Array, choice: FeatureChoice, found: Array, allowed: Array) -> None:
    """For a search on a card, copy each fill's nodes to `found`, and mark their features in ``allowed[fill]``."""
    keys = np.empty(allowed.shape[2], np.uint64)
    for index in range(len(fills)):
        for side in range(1 + (fills[index, SIBLING] >= 0)):
            found[index, 0, side] = nodes[fills[index, side]]
            choose_for_node(nodes, fills[index, side], choice, allowed[index, side], keys)


@kernel
def adopt_splits(nodes: Array, fills: Array, found: Array, rules: SplitParams) -> None:
    """Give the nodes their values, and the best of the splits that `find_splits` found in each range."""
    for index in range(len(fills)):
        for side in range(1 + (fills[index, SIBLING] >= 0)):
            best = 0
            for part in range(found.shape[1]):
                if found[index, part, side]["gain"] > found[index, best, side]["gain"]:
                    best = part
            node = found[index, best, side]
            node["value"], own_score = step_of(node["sums"], node, rules)
            node["gain"] = node["gain"] - node["forgone"] - own_score if node["feature"] >= 0 else 0.0
            nodes[fills[index, side]] = node


@inline
def _make_children(nodes: Array, number: int, first: int, features: Array, rules: SplitParams) -> None:
    """Split a node into the two zeroed nodes from `first` on."""
    parent = nodes[number]
    parent["left"] = first
    for side in range(2):
        child = nodes[first + side]
        child["output"], child["depth"] = parent["output"], parent["depth"] + 1
        child["parent"], child["path"] = number, mix(parent["path"], side)
        child["lowest"], child["highest"] = parent["lowest"], parent["highest"]
        child["feature"] = child["slot"] = -1
        for lane in range(3):
            left = parent["left_sums"][lane]
            child["sums"][lane] = parent["sums"][lane] - left if side else left
        child["value"], _ = step_of(child["sums"], parent, rules)
    direction = features[parent["feature"]]["direction"]
    if direction != 0:
        low, high = nodes[first + (direction < 0)], nodes[first + (direction > 0)]
        low["highest"] = high["lowest"] = (low["value"] + high["value"]) / 2


@inline
def _children_may_split(node: Any, rules: SplitParams, limits: LevelLimits) -> bool:
    larger = max(node["left_sums"][COUNT], node["sums"][COUNT] - node["left_sums"][COUNT])
    return bool(node["depth"] + 1 < limits.max_depth and larger >= 2 * rules.min_samples_leaf)


@inline
def _is_worth_keeping(node: Any, rules: SplitParams, limits: LevelLimits) -> bool:
    """Tell whether a node that is yet to be searched could have children that need histograms."""
    return bool(node["depth"] + 1 < limits.max_depth and node["sums"][COUNT] >= 3 * rules.min_samples_leaf)


@kernel
def split_level(
    nodes: Array, count: int, chosen: Array, features: Array, rules: SplitParams, limits: LevelLimits
) -> tuple[int, Array]:
    """Split as many of the `chosen` nodes that still wait as one pass can serve.

    Returns the new count of nodes, and the fills.
    `nodes` has `count` nodes, and then zeroed room for the children. The smaller child is filled, and so is the
    larger if the parent's histogram was not kept. A node that is not chosen never will be, so its slot is free.
    """
    holders, any_likely = np.empty(limits.slots, np.int64), False
    for slot in range(limits.slots):
        holders[slot] = -1
    for number in chosen:
        node = nodes[number]
        if node["left"] == 0:
            any_likely |= node["gain"] >= limits.likely_gain
            if node["slot"] >= 0 and _children_may_split(node, rules, limits):
                holders[node["slot"]] = number
    for number in range(count):
        if nodes[number]["slot"] >= 0 and holders[nodes[number]["slot"]] != number:
            nodes[number]["slot"] = -1

    fills, size, free = np.empty((min(limits.batch, 2 * len(chosen)), 3), np.int64), 0, 0
    for number in chosen:
        node = nodes[number]
        if node["left"] or (any_likely and not node["gain"] >= limits.likely_gain):
            continue
        slot = node["slot"]
        needed = _children_may_split(node, rules, limits) * (1 + (slot < 0))
        if size + needed > limits.batch:
            break
        _make_children(nodes, number, count, features, rules)
        is_right_smaller = nodes[count + 1]["sums"][COUNT] < nodes[count]["sums"][COUNT]
        smaller, larger = count + is_right_smaller, count + 1 - is_right_smaller
        count, node["slot"] = count + 2, -1
        if slot >= 0 and _is_worth_keeping(nodes[larger], rules, limits):
            nodes[larger]["slot"] = slot
        for side in range(needed):
            filled = larger if side else smaller
            fills[size, FILLED], fills[size, PARENT_SLOT] = filled, slot
            fills[size, SIBLING], size = larger if slot >= 0 else -1, size + 1
            while free < limits.slots and holders[free] >= 0:
                free += 1
            if free < limits.slots and _is_worth_keeping(nodes[filled], rules, limits):
                nodes[filled]["slot"], holders[free] = free, filled
    return count, fills[:size]
