"""Telling a gain from noise. Two trials are compared split by split, on the same rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dboost.training.tuning.fitter import Score

# The losses that two good settings have on one row differ by about this share of the mean loss.
_USUAL_SPREAD = 0.2


def counted(scores: Sequence[Score]) -> Sequence[Score]:
    """A fit on a sample counts only until there is one on all the rows."""
    return [score for score in scores if not score.split.sampling] or scores


def mean_loss(scores: Sequence[Score]) -> float:
    scores = counted(scores)
    return math.fsum(x.loss * x.split.rows for x in scores) / sum(x.split.rows for x in scores)


@dataclass(frozen=True)
class Comparison:
    gain: float
    """How much lower the mean loss is than the rival's."""
    rows: int
    squares: float
    """How much the splits disagree on the gain, as a sum of squares that are weighted by their rows."""
    splits: int

    @classmethod
    def of(cls, scores: Sequence[Score], rival: Sequence[Score]) -> "Comparison":
        """Compare a trial with a rival that has at least the same splits."""
        ours, theirs = counted(scores), counted(rival[: len(scores)])
        gain = mean_loss(theirs) - mean_loss(ours)
        deviations = [(a.split.rows, b.loss - a.loss - gain) for a, b in zip(ours, theirs, strict=True)]
        squares = math.fsum(rows * x * x for rows, x in deviations)
        return cls(gain, sum(x.split.rows for x in ours), squares, len(ours))


def row_spread(comparisons: Iterable[Comparison], typical_loss: float) -> float:
    """Estimate the standard deviation of one row's gain. The usual one counts as much as one more split."""
    usual, found = _USUAL_SPREAD * typical_loss, list(comparisons)
    squares = math.fsum([usual * usual, *(x.squares for x in found)])
    return math.sqrt(squares / (1 + sum(x.splits - 1 for x in found)))
