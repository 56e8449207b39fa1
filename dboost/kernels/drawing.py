"""Drawing rows by the size of their gradients."""

import numpy as np

from dboost.kernels.jit import Array, kernel

SIZE_SHIFT = 19
"""A size's bin is its float32 bits shifted by this, which leaves the exponent and four bits of the mantissa."""


@kernel
def measure_gradient_sizes(gradients: Array, weights: Array, unit: float, sizes: Array) -> None:
    """Write each row's float32 sum of absolute weighted gradients, in multiples of `unit`."""
    sizes.fill(0)
    for output in range(len(gradients)):
        for row in range(len(sizes)):
            size = abs(np.float32(gradients[output, row] * (weights[row] / unit)))
            sizes[row] += size if weights[row] != 0.0 else np.float32(0)


@kernel
def count_sizes(sizes: Array, weights: Array, counts: Array) -> None:
    """Count the rows of positive weight into bins of their sizes."""
    bits = sizes.view(np.uint32)
    for row in range(len(bits)):
        counts[np.uint64(bits[row] >> SIZE_SHIFT) & np.uint64(len(counts) - 1)] += weights[row] > 0.0


@kernel
def find_chances(sizes: Array, certain_size: float, least: float, chances: Array) -> None:
    for row in range(len(sizes)):
        chance = sizes[row] / certain_size
        chance = chance if chance > least else least
        chances[row] = chance if chance < 1.0 else 1.0


@kernel
def list_drawn(draws: Array, chances: Array, weights: Array, rows: Array) -> int:
    """List the rows of positive weight whose draws are below their chances, and return how many there are."""
    count = 0
    for row in range(len(draws)):
        if draws[row] < chances[row] and weights[row] > 0.0:
            rows[count], count = row, count + 1
    return count


@kernel
def draw_again(draws: Array) -> None:
    """Replace each draw by its lower bits, which are as good as a new and independent one."""
    for row in range(len(draws)):
        shifted = draws[row] * 2.0**26
        draws[row] = shifted - np.floor(shifted)
