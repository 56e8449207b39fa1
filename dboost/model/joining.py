"""Joining runs of rounds whose trees number their features differently."""

from collections.abc import Sequence

import numpy as np

from dboost.model.encodings import Encoding, identity_of
from dboost.model.tree import Tree

Rounds = tuple[tuple[Tree, ...], ...]


def join(*runs: tuple[Sequence[Encoding], Rounds]) -> tuple[tuple[Encoding, ...], Rounds]:
    """Keep each encoding that a tree uses once, in the order of first use."""
    kept: dict[object, tuple[int, Encoding]] = {}
    joined: list[tuple[Tree, ...]] = []
    for encodings, rounds in runs:
        if not rounds:
            continue
        features = np.concatenate([tree.splits["feature"] for trees in rounds for tree in trees])
        numbers = np.zeros(len(encodings), np.int32)
        for old in features[np.sort(np.unique(features, return_index=True)[1])]:
            numbers[old] = kept.setdefault(identity_of(encodings[old]), (len(kept), encodings[old]))[0]
        joined += [tuple(tree.renumbered(numbers) for tree in trees) for trees in rounds]
    return tuple(encoding for _, encoding in kept.values()) or (runs[0][0][0],), tuple(joined)
