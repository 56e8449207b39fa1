"""Ranking losses and metrics. Query q has the rows from ``starts[q]`` to ``starts[q + 1]``.

`ranked` is what `rank_rows` returns, `discounts[r]` is 1 / log2(r + 2), and a row's gain is 2 ** label - 1.
"""

import numpy as np

from dboost.kernels.elementary import LOG2_E, exp, log
from dboost.kernels.hashing import mix
from dboost.kernels.jit import Array, inline, kernel

_TOP = 30  # Two rows are compared only if one of them ranks this high.
_CLOSE = 0.01
_SHORT = 64


@inline
def _sort_by_counting(rows: Array, scores: Array, spare: Array, own_scores: Array) -> None:
    """Sort rows by falling score, keeping the order of ties. Counting each one's rank vectorises."""
    for i in range(len(rows)):
        score = scores[rows[i]]
        spare[i], own_scores[i] = rows[i], score if score == score else -np.inf
    for i in range(len(rows)):
        score, rank = own_scores[i], 0
        for other in range(len(rows)):
            rank += (own_scores[other] > score) | ((own_scores[other] == score) & (other < i))
        rows[rank] = spare[i]


@inline
def _sort_by_merging(rows: Array, scores: Array, spare: Array) -> None:
    """Sort as `_sort_by_counting` does, and faster if the rows are many."""
    width = 1
    while width < len(rows):
        for low in range(0, len(rows), 2 * width):
            middle, high = min(low + width, len(rows)), min(low + 2 * width, len(rows))
            first, second = low, middle
            for i in range(low, high):
                from_first = second == high or (
                    first < middle and scores[rows[first]] >= scores[rows[second]]
                )
                spare[i] = rows[first if from_first else second]
                first, second = first + from_first, second + (not from_first)
        for i in range(len(rows)):
            rows[i] = spare[i]
        width *= 2


@kernel
def rank_rows(starts: Array, scores: Array) -> Array:
    """List each query's rows as int64, best first. Ties are shuffled, because files often put the best first."""
    ranked, spare = np.empty(len(scores), np.int64), np.empty(len(scores), np.int64)
    own_scores = np.empty(_SHORT)
    for query in range(len(starts) - 1):
        start, stop = starts[query], starts[query + 1]
        for i in range(stop - start):
            other = start + np.int64(mix(stop - start, i) % np.uint64(i + 1))
            ranked[start + i] = ranked[other]
            ranked[other] = start + i
        if stop - start <= _SHORT:
            _sort_by_counting(ranked[start:stop], scores, spare, own_scores)
        else:
            _sort_by_merging(ranked[start:stop], scores, spare)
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
    longest = 0
    for query in range(len(starts) - 1):
        longest = max(longest, starts[query + 1] - starts[query])
    by_rank = np.empty((10, longest))  # These lines hold one query's rows, best first.
    found, reciprocals, odds = by_rank[0], by_rank[1], by_rank[2]
    own_scores, own_gains = by_rank[3], by_rank[4]
    pulls, curves, changes = by_rank[5], by_rank[6], by_rank[7]
    pair_pulls, pair_curves = by_rank[8], by_rank[9]
    for query in range(len(starts) - 1):
        rows = ranked[starts[query] : starts[query + 1]]
        size, count, reciprocal, total = len(rows), 0.0, 0.0, 0.0
        for rank, row in enumerate(rows):
            own_scores[rank], own_gains[rank], pulls[rank], curves[rank] = scores[row], gains[row], 0.0, 0.0
            count, reciprocal = count + (gains[row] > 0.0), reciprocal + (gains[row] > 0.0) / (rank + 1)
            found[rank], reciprocals[rank] = count, reciprocal
        for rank in range(size):
            odds[rank] = exp(own_scores[rank] - own_scores[0])
        ideal, is_ranked = ideals[query], own_scores[0] != own_scores[size - 1]
        for high in range(min(_TOP, size)):
            gain, score, own_odds = own_gains[high], own_scores[high], odds[high]
            lower = range(np.uint64(high + 1), np.uint64(size))
            if by_precision:
                for low in range(high + 1, size):
                    changes[low] = _precision_change(high, low, found[:size], reciprocals)
            else:
                for i in lower:
                    changes[i] = abs(gain - own_gains[i]) * (discounts[high] - discounts[i]) / ideal
            for i in lower:  # This has no branches and no running sums, so it vectorises.
                # Pairs whose scores are close count for more, because a small step can swap them.
                change = changes[i] / (_CLOSE + (score - own_scores[i]) if is_ranked else 1.0)
                change, is_better = change if gain != own_gains[i] else 0.0, gain > own_gains[i]
                wrong = (odds[i] if is_better else own_odds) / (odds[i] + own_odds)
                pair_pulls[i] = wrong * change if is_better else -(wrong * change)
                pair_curves[i] = wrong * (1.0 - wrong) * change
            pull, curve = pulls[high], curves[high]
            for i in lower:
                pull -= pair_pulls[i]
                curve += pair_curves[i]
                total += 2.0 * abs(pair_pulls[i])
                pulls[i] += pair_pulls[i]
                curves[i] += pair_curves[i]
            pulls[high], curves[high] = pull, curve
        damping = log(1.0 + total) * LOG2_E / total if total > 1e-12 else 1.0
        for rank, row in enumerate(rows):
            gradients[row], hessians[row] = pulls[rank] * damping, curves[rank] * damping
