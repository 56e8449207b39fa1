"""One step of a radix selection of each group's quantile, and a robust mean around it."""

import numpy as np

from dboost.kernels.jit import Array, kernel
from dboost.kernels.sums import ordered_bits

WEIGHT, LEAST, MOST = range(3)


@kernel
def tally_buckets(
    members: Array,
    group_of: Array,
    values: Array,
    weights: Array,
    scale: float,
    ranges: Array,
    buckets: Array,
) -> None:
    """Count the values that lie in their group's range. `members` and `values` have shape (outputs, rows).

    A group's row of `ranges` holds its least and greatest key, and the shift from a key to a bucket. `buckets`
    is uint64 of shape (groups, buckets, 3): integer weight, and least and greatest key.
    """
    for output in range(len(members)):
        for row in range(len(weights)):
            group, key = np.uint64(group_of[members[output, row]]), ordered_bits(values[output, row])
            offset = key - ranges[group, 0]
            if offset <= ranges[group, 1] - ranges[group, 0] and weights[row] > 0.0:
                bucket = offset >> ranges[group, 2]
                buckets[group, bucket, WEIGHT] += np.uint64(max(1, int(weights[row] * scale)))
                buckets[group, bucket, LEAST] = min(buckets[group, bucket, LEAST], key)
                buckets[group, bucket, MOST] = max(buckets[group, bucket, MOST], key)


@kernel
def sum_clipped(
    members: Array,
    group_of: Array,
    values: Array,
    weights: Array,
    scale: float,
    centres: Array,
    clip: float,
    sums: Array,
) -> None:
    """Sum each group's weighted distances from its centre over `clip`, at most 1 in size, and its weights.

    `members` and `values` are vectors, and `sums` is int64 of shape (2, groups).
    """
    for row in range(len(weights)):
        group, weight = np.uint64(group_of[members[row]]), weights[row] * scale
        sums[0, group] += int(min(max((values[row] - centres[group]) / clip, -1.0), 1.0) * weight)
        sums[1, group] += int(weight)
