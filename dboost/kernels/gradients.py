"""Starting a round on one page: drawing its rows, and storing their gradients and hessians as float32."""

from typing import NamedTuple

import numpy as np

from dboost.kernels.cells import COARSE_SCALE
from dboost.kernels.hashing import draw_uniform, draw_uniform_for
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.pages import PageRecord, grad_hess_of
from dboost.kernels.routing import lists_of, start_at_roots
from dboost.kernels.sums import add_exactly
from dboost.kernels.views import array_at


class GradientRules(NamedTuple):
    unit: float
    """Gradients are stored as multiples of this."""
    rounding_seed: int
    """The seed for `coarsen`, or -1 to leave the gradients as they are."""
    stream: np.uint64
    """The seed of the rows' draws."""
    times_by_draw: Array
    """How often a row is drawn, as `count_times_drawn` takes it. If this is empty, all rows are taken once."""
    noise_step: int
    """The rows whose numbers are multiples of this measure the noise. With 0, none does."""


class Tally(NamedTuple):
    """What a thread has found in its pages. The first three are exact sums, as `dboost.kernels.sums` keeps them."""

    loss: Array
    noise_squares: Array
    noise_hessians: Array
    noise_count: Array
    largest: Array
    """The bits of the largest gradient and hessian."""


@helper
def start_page(
    page: PageRecord,
    gradients: Array,
    hessians: Array,
    weights: Array,
    rules: GradientRules,
    tally: Tally,
    buffer: Array,
    spare: Array,
) -> None:
    """Store the drawn rows' gradients, and put all rows in the roots. `buffer` has a float for each row."""
    if len(rules.times_by_draw):
        if page.row_numbers:
            draw_uniform_for(rules.stream, array_at(page.row_numbers, (page.rows,), np.int64), buffer)
        else:
            draw_uniform(rules.stream, page.first_row, buffer)
        count_times_drawn(buffer, rules.times_by_draw)
        for row in range(page.rows):
            buffer[row] *= weights[row]
        weights = buffer
    grad_hess = grad_hess_of(page)
    gradient, hessian = store_gradients(gradients, hessians, weights, rules.unit, grad_hess)
    tally.largest[0], tally.largest[1] = max(tally.largest[0], gradient), max(tally.largest[1], hessian)
    if rules.rounding_seed >= 0:
        coarsen(grad_hess, page.first_row, rules.rounding_seed)
    start_at_roots(lists_of(page), page.rows, weights, spare)
    if rules.noise_step:
        _measure_noise(page, weights, rules.noise_step, tally)


@kernel
def count_times_drawn(draws: Array, times_by_draw: Array) -> None:
    """Replace each draw by a count. Each line of `times_by_draw` is a bound, and what draws from it on add."""
    for i in range(len(draws)):
        times = 0.0
        for line in range(len(times_by_draw)):
            times += times_by_draw[line, 1] * (draws[i] >= times_by_draw[line, 0])
        draws[i] = times


@inline
def _measure_noise(page: PageRecord, weights: Array, step: int, tally: Tally) -> None:
    numbers, grad_hess = array_at(page.row_numbers, (page.rows,), np.int64), grad_hess_of(page)
    first, stride = (0, 1) if page.row_numbers else (-page.first_row % step, step)
    terms = np.ones((3, page.rows // stride + 1))
    for output in range(page.outputs):
        count = 0
        for row in range(first, page.rows, stride):
            if not page.row_numbers or numbers[row] % step == 0:
                gradient = np.float64(grad_hess[output, row, 0])
                terms[0, count], terms[1, count] = gradient * gradient, grad_hess[output, row, 1]
                tally.noise_count[0] += weights[row] != 0
                count += 1
        add_exactly(tally.noise_squares, terms[0, :count], terms[2, :count])
        add_exactly(tally.noise_hessians, terms[1, :count], terms[2, :count])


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
