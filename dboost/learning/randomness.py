"""Every random choice, as a hash of the seed and of what the choice is about."""

import hashlib

import numpy as np


def stream(*about: int | str) -> np.uint64:
    """Return the seed of a sequence of random numbers that differs for each purpose, seed and round."""
    digest = hashlib.blake2b("/".join(map(str, about)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))
