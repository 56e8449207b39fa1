"""Which features a node may split on: column sampling, within the interaction constraints."""

from typing import NamedTuple

import numpy as np

from dboost.kernels.hashing import mix
from dboost.kernels.jit import Array, inline

_TREE_SALT = np.uint64(0x7EE5)
_LAST_KEY = np.uint64(2**64 - 1)


class FeatureChoice(NamedTuple):
    share_of_tree: float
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


@inline
def choose_for_tree(nodes: Array, output: int, choice: FeatureChoice, allowed: Array, keys: Array) -> None:
    """Mark the features of an output's tree. `keys` is room for a uint64 a feature."""
    for feature in range(len(allowed)):
        allowed[feature] = True
    keep_share(nodes[output]["path"] ^ _TREE_SALT, allowed, choice.share_of_tree, keys)


@inline
def choose_for_node(
    nodes: Array, node: int, choice: FeatureChoice, of_tree: Array, allowed: Array, keys: Array
) -> None:
    """Mark a node's features. They come from the sets that hold every feature on its path from the root."""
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
