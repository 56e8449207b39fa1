"""The record of the samples that a model's trees were grown on."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dboost.errors import ModelError


class Sample(NamedTuple):
    first_round: int
    """It served from this round on, until the next sample. Rounds are counted from 1."""
    share: float
    """The share of the training rows that it was drawn to have."""
    certain_size: float | None
    """In a sample by gradient, the size of gradient from which rows were always drawn."""


def samples_in(setup: Mapping[str, Any], rounds: int) -> list[Sample]:
    """Read the samples of the last fit from the `setup` of a model that has this many rounds."""
    try:
        samples = [
            Sample(int(first), float(share), size and float(size))
            for first, share, size in setup.get("samples", ())
        ]
        if all(
            1 <= x.first_round <= rounds and 0 < x.share <= 1 and 0 < (x.certain_size or 1) < math.inf
            for x in samples
        ):
            return samples
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError("The model's record of its samples is damaged.")
