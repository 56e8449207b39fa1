"""Storing each row's gradient and hessian as the two float32 values that histograms are filled from."""

import numpy as np

from dboost.kernels.cells import COARSE_SCALE
from dboost.kernels.jit import Array, kernel


@kernel
def store_gradients(
    gradients: Array, hessians: Array, weights: Array, gradient_unit: float, grad_hess: Array
) -> tuple[int, int]:
    """Write weighted derivatives into float32 `grad_hess` of shape (outputs, rows, 2).

    Returns the bits of the largest magnitude of each. As integers they compare fast, and NaN is largest.
    """
    bits = grad_hess.view(np.int32)
    largest_gradient = largest_hessian = np.int32(0)
    for output in range(len(grad_hess)):
        flat, flat_bits = grad_hess[output].reshape(-1), bits[output].reshape(-1)
        for row in range(len(weights)):
            weight = weights[row]
            gradient = gradients[output, row] * (weight / gradient_unit)
            hessian = hessians[output, row] * weight
            flat[2 * row] = gradient if weight != 0.0 else 0.0
            flat[2 * row + 1] = 0.0 if weight == 0.0 or hessian < 0.0 else hessian
        for row in range(len(weights)):
            largest_gradient = max(largest_gradient, np.int32(flat_bits[2 * row] & 0x7FFFFFFF))
            largest_hessian = max(largest_hessian, np.int32(flat_bits[2 * row + 1] & 0x7FFFFFFF))
    return int(largest_gradient), int(largest_hessian)


@kernel
def coarsen(grad_hess: Array, first_row: int, seed: int) -> None:
    """Round to multiples of 1 / `COARSE_SCALE`, up or down at random so that sums stay unbiased."""
    for output in range(len(grad_hess)):
        flat, salt = grad_hess[output].reshape(-1), np.uint32(seed + output * 0x632BE5AB)
        for i in range(len(flat)):
            # A 32-bit hash of the global position, which vectorises.
            bits = np.uint32(np.uint32(np.uint32(2 * first_row + i) * np.uint32(0x9E3779B1)) + salt)
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B))
            draw = np.float32(np.int32(bits >> np.uint32(20))) * np.float32(2.0**-12)
            flat[i] = np.floor(flat[i] * np.float32(COARSE_SCALE) + draw) * np.float32(1 / COARSE_SCALE)
