"""Every random choice, as a hash of the seed and of what the choice is about."""

import hashlib

import numpy as np

from dboost.kernels.hashing import mix_each
from dboost.kernels.jit import Array


def stream(*about: int | str) -> np.uint64:
    """Return the seed of a sequence of random numbers that differs for each purpose, seed and round."""
    digest = hashlib.blake2b("/".join(map(str, about)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def choose_features(streams: Array, allowed: Array, share: float) -> Array:
    """For each stream, keep `share` of the features that its row of `allowed` marks, and at least one.

    Features stand in the order of their names, so the choice does not depend on the order of columns.
    """
    if share == 1.0:
        return allowed
    count, features = allowed.shape
    keys = mix_each(np.repeat(streams, features), np.tile(np.arange(features, dtype=np.uint64), count))
    keys = np.where(allowed, keys.reshape(count, features), np.uint64(2**64 - 1))
    wanted = np.maximum(1, np.floor(allowed.sum(axis=1) * share + 0.5).astype(np.intp))
    limits = np.sort(keys, axis=1)[np.arange(count), wanted - 1]
    chosen: Array = allowed & (keys <= limits[:, None])
    return chosen
