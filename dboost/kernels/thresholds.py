"""Finding where the bins of a sorted sample end."""

from dboost.kernels.jit import Array, kernel


@kernel
def count_runs(ascending: Array, values: Array, counts: Array) -> int:
    """Write each distinct value before the first NaN, and how often it occurs. Returns how many there are."""
    last = -1
    for i in range(len(ascending)):
        if ascending[i] != ascending[i]:
            break
        if i == 0 or ascending[i] != ascending[i - 1]:
            last += 1
            values[last], counts[last] = ascending[i], 0.0
        counts[last] += 1.0
    return last + 1


@kernel
def equal_cuts(masses: Array, ascending: Array, cuts: Array) -> int:
    """Write the last value of each of at most ``len(cuts) + 1`` bins but the last, and return how many there are.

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
