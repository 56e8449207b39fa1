"""Ranking losses and metrics. Query q has the rows from ``starts[q]`` to ``starts[q + 1]``.

`ranked` is what `rank_rows` returns, `discounts[r]` is 1 / log2(r + 2), and a row's gain is 2 ** label - 1.
"""

import numpy as np

from dboost.kernels.elementary import LOG2_E, exp, log
from dboost.kernels.hashing import mix
from dboost.kernels.jit import Array, inline, kernel

_TOP = 30  # Two rows are compared only if one of them ranks this high.
_CLOSE = 0.01


@kernel
def rank_rows(starts: Array, scores: Array) -> Array:
    """List each query's rows as int64, best first. Ties are shuffled, because files often put the best first."""
    ranked, spare = np.empty(len(scores), np.int64), np.empty(len(scores), np.int64)
    for query in range(len(starts) - 1):
        start, stop = starts[query], starts[query + 1]
        for i in range(stop - start):
            other = start + np.int64(mix(stop - start, i) % np.uint64(i + 1))
            ranked[start + i] = ranked[other]
            ranked[other] = start + i
        width = 1
        while width < stop - start:
            for low in range(start, stop, 2 * width):
                middle, high = min(low + width, stop), min(low + 2 * width, stop)
                first, second = low, middle
                for i in range(low, high):
                    from_first = second == high or (
                        first < middle and scores[ranked[first]] >= scores[ranked[second]]
                    )
                    spare[i] = ranked[first if from_first else second]
                    first, second = first + from_first, second + (not from_first)
            for i in range(start, stop):
                ranked[i] = spare[i]
            width *= 2
    return ranked


@kernel
def discounted_gains(
    starts: Array, ranked: Array, scores: Array, gains: Array, discounts: Array, top: int
) -> Array:
    """Return each query's DCG of its first `top` rows. Rows of equal score share their gains."""
    totals = np.zeros(len(starts) - 1)
    for query in range(len(totals)):
        rows = ranked[starts[query] : starts[query + 1]]
        rank = 0
        while rank < min(top, len(rows)):
            first, gain, discount = rank, 0.0, 0.0
            while rank == first or (rank < len(rows) and scores[rows[rank]] == scores[rows[first]]):
                gain += gains[rows[rank]]
                discount += discounts[rank] if rank < top else 0.0
                rank += 1
            totals[query] += gain * discount / (rank - first)
    return totals


@kernel
def average_precisions(starts: Array, ranked: Array, gains: Array, top: int) -> Array:
    """Return each query's average precision over its first `top` rows."""
    means = np.zeros(len(starts) - 1)
    for query in range(len(means)):
        found, total = 0, 0.0
        for rank, row in enumerate(ranked[starts[query] : starts[query + 1]]):
            found += gains[row] > 0.0
            total += found / (rank + 1) if gains[row] > 0.0 and rank < top else 0.0
        means[query] = total / max(1, min(found, top))
    return means


@inline
def _precision_change(high: int, low: int, found: Array, reciprocals: Array) -> float:
    """Return how average precision changes if two ranks swap. `found` counts the relevant rows up to each rank."""
    above = (found[high - 1] if high else 0.0) + 1.0
    between = reciprocals[low - 1] - reciprocals[high]
    return abs(above / (high + 1) - found[low] / (low + 1) + between) / found[-1]  # type: ignore[no-any-return]


@kernel
def lambda_gradients(
    starts: Array,
    ranked: Array,
    scores: Array,
    gains: Array,
    discounts: Array,
    ideals: Array,
    by_precision: bool,
    gradients: Array,
    hessians: Array,
) -> None:
    """Write LambdaRank's derivatives: any two rows of unequal gain count by what their swap does to the metric.

    `ideals` holds each query's best DCG. A query's derivatives are damped so that a long one cannot dominate.
    """
    all_found, all_reciprocals, odds = np.empty((3, len(scores)))
    for query in range(len(starts) - 1):
        rows = ranked[starts[query] : starts[query + 1]]
        found, reciprocals = all_found[: len(rows)], all_reciprocals[: len(rows)]
        count = reciprocal = total = 0.0
        for rank, row in enumerate(rows):
            gradients[row] = hessians[row] = 0.0
            odds[row] = exp(scores[row] - scores[rows[0]])
            count, reciprocal = count + (gains[row] > 0.0), reciprocal + (gains[row] > 0.0) / (rank + 1)
            found[rank], reciprocals[rank] = count, reciprocal
        for high in range(min(_TOP, len(rows))):
            for low in range(high + 1, len(rows)):
                one, other = rows[high], rows[low]
                if gains[one] == gains[other]:
                    continue
                if by_precision:
                    change = _precision_change(high, low, found, reciprocals)
                else:
                    change = (
                        abs(gains[one] - gains[other]) * (discounts[high] - discounts[low]) / ideals[query]
                    )
                if scores[rows[0]] != scores[rows[-1]]:  # Rows whose scores are close can still be put right.
                    change /= _CLOSE + (scores[one] - scores[other])
                better, worse = (one, other) if gains[one] > gains[other] else (other, one)
                wrong = odds[worse] / (odds[worse] + odds[better])
                gradients[better] -= wrong * change
                gradients[worse] += wrong * change
                hessians[better] += wrong * (1.0 - wrong) * change
                hessians[worse] += wrong * (1.0 - wrong) * change
                total += 2.0 * wrong * change
        damping = log(1.0 + total) * LOG2_E / total if total > 1e-12 else 1.0
        for row in rows:
            gradients[row] *= damping
            hessians[row] *= damping
