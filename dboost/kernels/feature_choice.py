"""Which features a node may split on: column sampling, within the interaction constraints."""

from typing import NamedTuple

import numpy as np

from dboost.kernels.hashing import mix
from dboost.kernels.jit import Array, inline, kernel

_TREE_SALT = np.uint64(0x7EE5)
_LAST_KEY = np.uint64(2**64 - 1)


class FeatureChoice(NamedTuple):
    of_trees: Array
    """Bool of shape (trees, features): the features of each of the round's trees."""
    share_of_node: float
    members: Array
    """Bool of shape (sets, features): the features that lie wholly in each set that may interact."""


@inline
def keep_share(stream: np.uint64, allowed: Array, share: float, keys: Array) -> None:
    """Keep `share` of the features that `allowed` marks, and at least one: those with the lowest hashes.

    Features stand in the order of their names, so the choice does not depend on the order of columns.
    """
    if share == 1.0:
        return
    count = 0
    for feature in range(len(allowed)):
        keys[feature] = mix(stream, feature) if allowed[feature] else _LAST_KEY
        count += allowed[feature]
    wanted = max(1, int(count * share + 0.5))
    # The hashes differ, so halving the range finds a limit with exactly the wanted number below it.
    limit, bit, below = np.uint64(0), np.uint64(1 << 63), 0
    while bit and below != wanted:
        below = 0
        for feature in range(len(allowed)):
            below += keys[feature] < limit | bit
        if below <= wanted:
            limit |= bit
        bit >>= np.uint64(1)
    for feature in range(len(allowed)):
        allowed[feature] = keys[feature] < limit


@kernel
def choose_for_trees(paths: Array, share: float, allowed: Array) -> None:
    """Keep a share of each tree's features. `allowed` has a line for each tree, and `paths` its root's hash."""
    keys = np.empty(allowed.shape[1], np.uint64)
    for output in range(len(paths)):
        keep_share(paths[output] ^ _TREE_SALT, allowed[output], share, keys)


@inline
def choose_for_node(nodes: Array, node: int, choice: FeatureChoice, allowed: Array, keys: Array) -> None:
    """Mark a node's features. They come from the sets that hold every feature on its path from the root."""
    of_tree = choice.of_trees[nodes[node]["output"]]
    for feature in range(len(allowed)):
        allowed[feature] = False
    for group in range(len(choice.members)):
        above, is_open = node, True
        while is_open and nodes[above]["depth"] > 0:
            above = nodes[above]["parent"]
            is_open = choice.members[group, nodes[above]["feature"]]
        for feature in range(len(allowed) if is_open else 0):
            allowed[feature] |= of_tree[feature] & choice.members[group, feature]
    keep_share(nodes[node]["path"], allowed, choice.share_of_node, keys)
