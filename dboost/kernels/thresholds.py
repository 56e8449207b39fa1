"""Finding where the bins of a sorted sample end."""

import numpy as np

from dboost.kernels.jit import Array, inline, kernel


@inline
def _count_values(sample: Array, zeros: int, distinct: Array, values: Array, counts: Array) -> int:
    """Write each value of two ascending vectors once, and how often `sample` has it with `zeros` more zeros.

    Both vectors may end in NaN. Returns how many values there are.
    """
    size = taken = other = 0
    while True:
        value = sample[taken] if taken < len(sample) else np.nan
        if other < len(distinct) and (distinct[other] < value or value != value):
            value = distinct[other]
        if zeros and not value < 0.0:
            value = 0.0
        if value != value:
            return size
        first = taken
        while taken < len(sample) and sample[np.uint64(taken)] == value:
            taken += 1
        other += other < len(distinct) and distinct[other] == value
        values[np.uint64(size)], counts[np.uint64(size)] = value, taken - first
        if value == 0.0:
            counts[size], zeros = counts[size] + zeros, 0
        size += 1


@inline
def _sort_counts(counts: Array, ascending: Array) -> None:
    """Sort whole numbers, which are stored as floats, by counting them."""
    largest = 0
    for i in range(len(counts)):
        largest = max(largest, int(counts[i]))
    occurrences, done = np.zeros(largest + 1, np.int64), 0
    for i in range(len(counts)):
        occurrences[np.uint64(counts[i])] += 1
    for count in range(largest + 1):
        for i in range(occurrences[count]):
            ascending[np.uint64(done + i)] = count
        done += occurrences[count]


@inline
def _equal_cuts(masses: Array, ascending: Array, cuts: Array) -> int:
    """Divide values into at most ``len(cuts) + 1`` bins. Write the index before each cut, and count the cuts.

    `ascending` is `masses`, sorted. A value that outweighs a bin's share takes only one bin, so the share is
    that of the heaviest value that does not outweigh an equal part of itself and all the lighter ones.
    """
    bins, lighter, share = len(cuts) + 1, 0.0, 0.0
    for i in range(len(ascending)):
        lighter += ascending[i]
        bins_left = bins - (len(ascending) - 1 - i)
        if bins_left > 0 and ascending[i] <= lighter / bins_left:
            share = lighter / bins_left
    total = 0.0
    for i in range(len(masses)):
        total += min(masses[i], share)
    scale, below, previous, count = bins / total, 0.0, 0, 0
    for i in range(len(masses)):
        capped = min(masses[i], share)
        below += capped
        own = int(min((below - capped / 2) * scale, bins - 1.0))
        if i > 0 and own != previous:
            cuts[count] = i - 1
            count += 1
        previous = own
    return count


@kernel
def find_gaps(values: Array, masses: Array, ascending: Array, bins: int, gaps: Array) -> int:
    """Write the two values on either side of each threshold to `gaps`, and return how many thresholds there are.

    `values` is ascending, and `ascending` is their `masses`, sorted. Both of those are changed.
    """
    cuts, count = np.arange(bins - 1), max(0, len(values) - 1)
    if len(values) > bins:
        missed = 0
        while missed < len(masses) and ascending[missed] <= 0.0:
            missed += 1
        # A value that the sample missed counts as half of the lightest one that it has.
        least = ascending[missed] / 2 if missed < len(masses) else 0.5
        for i in range(len(masses)):
            masses[i], ascending[i] = max(masses[i], least), max(ascending[i], least)
        count = _equal_cuts(masses, ascending, cuts)
    for i in range(count):
        gaps[i, 0], gaps[i, 1] = values[cuts[i]], values[cuts[i] + 1]
    return count


@kernel
def find_gaps_by_count(
    samples: Array, zeros: int, distinct: Array, bins: Array, gaps: Array, ends: Array
) -> None:
    """Apply `find_gaps` to columns whose rows all weigh the same. Column c's gaps stop before ``ends[c]``.

    `samples` and `distinct` have an ascending row for each column, and each sample has `zeros` more zeros.
    """
    room, end = samples.shape[1] + distinct.shape[1] + 1, 0
    values, counts, ascending = np.empty(room), np.empty(room), np.empty(room)
    for column in range(len(samples)):
        size = _count_values(samples[column], zeros, distinct[column], values, counts)
        if size > bins[column]:
            _sort_counts(counts[:size], ascending)
        end += find_gaps(values[:size], counts[:size], ascending[:size], bins[column], gaps[end:])
        ends[column] = end
