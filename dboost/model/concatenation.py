"""Joining the rounds of several fits, whose trees number their features differently."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dboost.model.encodings import Encoding, Numbers, identity_of
from dboost.model.tree import Tree

Rounds = tuple[tuple[Tree, ...], ...]


def join(*runs: tuple[Sequence[Encoding], Rounds]) -> tuple[tuple[Encoding, ...], Rounds]:
    """Renumber the trees to one list of encodings, which has each used encoding once, in order of first use."""
    kept: dict[object, tuple[int, Encoding]] = {}
    joined: list[tuple[Tree, ...]] = []
    for encodings, rounds in runs:
        if not rounds:
            continue
        features = np.concatenate([tree.splits["feature"] for trees in rounds for tree in trees])
        numbers = np.zeros(len(encodings), np.int32)
        for old in features[np.sort(np.unique(features, return_index=True)[1])]:
            identity = identity_of(encodings[old])
            number, first = kept.get(identity, (len(kept), encodings[old]))
            numbers[old], kept[identity] = number, (number, _merged(first, encodings[old]))
        joined += [tuple(tree.renumbered(numbers) for tree in trees) for trees in rounds]
    return tuple(encoding for _, encoding in kept.values()) or (runs[0][0][0],), tuple(joined)


def _merged(first: Encoding, second: Encoding) -> Encoding:
    """Merge two encodings that give the same numbers, keeping the thresholds that either loses in float32."""
    if first is second or not (isinstance(first, Numbers) and isinstance(second, Numbers)):
        return first
    if first.lost_in_float32 is None or second.lost_in_float32 is None:
        return replace(first, lost_in_float32=None)
    return replace(first, lost_in_float32=tuple(sorted({*first.lost_in_float32, *second.lost_in_float32})))
