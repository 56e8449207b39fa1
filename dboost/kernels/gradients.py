"""Starting a round on one page: drawing its rows, and storing their gradients and hessians as float32."""

from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.hashing import draw_uniform, draw_uniform_for
from dboost.kernels.intrinsics import atomic_add, atomic_max, float32_bits, floor32
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.pages import PageRecord, grad_hess_of, output_gradients_of
from dboost.kernels.routing import lists_of, start_at_roots
from dboost.kernels.sums import add_exactly
from dboost.kernels.vector_leaves import project
from dboost.kernels.views import array_at

_GOLDEN = 0x9E3779B1
_ALL_ONES = np.uint64(2**64 - 1)
_RUN = 256
_FIRST_KEYS = (np.arange(2 * _RUN) * _GOLDEN).astype(np.uint32)


class GradientRules(NamedTuple):
    unit: float
    """Gradients are stored as multiples of this."""
    rounding_seed: int
    """The seed for `coarsen`, or -1 to leave the gradients as they are."""
    rounding_scales: tuple[float, float]
    stream: np.uint64
    """The seed of the rows' draws."""
    times_by_draw: Array
    """How often a row is drawn, as `count_times_drawn` takes it. If this is empty, all rows are taken once."""
    noise_step: int
    """The rows whose numbers are multiples of this odd number measure the noise. With 0, none does."""


class Tally(NamedTuple):
    """What all threads have found in their pages. The first three are exact sums, as in `dboost.kernels.sums`."""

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
    signs: Array | None,
) -> None:
    """Store the drawn rows' gradients, and put all rows in the roots. `buffer` has a float for each row.

    With `signs`, the trees have vector leaves, and split on those projections of the gradients.
    """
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
    stored = grad_hess if signs is None else output_gradients_of(page)
    gradient, hessian = store_gradients(gradients, hessians, weights, rules.unit, stored)
    if signs is not None:
        project(stored, signs, grad_hess)
        for tree in range(len(grad_hess)):
            gradient, hessian = _largest(grad_hess[tree].reshape(-1), gradient, hessian)
    atomic_max(tally.largest, 0, gradient)
    atomic_max(tally.largest, 1, hessian)
    if rules.noise_step:
        _measure_noise(page, weights, rules.noise_step, tally)
    if rules.rounding_seed >= 0:
        numbers = array_at(page.row_numbers, (page.rows if page.row_numbers else 0,), np.int64)
        coarsen(grad_hess, page.first_row, numbers, rules.rounding_seed, rules.rounding_scales)
    start_at_roots(lists_of(page), page.rows, weights, spare)


@inline
def times_drawn(draw: float, times_by_draw: Array) -> float:
    """Each line of `times_by_draw` has a bound and an amount. A draw at or above the bound adds that amount."""
    times = 0.0
    for line in range(len(times_by_draw)):
        times += times_by_draw[line, 1] * (draw >= times_by_draw[line, 0])
    return times


@kernel
def count_times_drawn(draws: Array, times_by_draw: Array) -> None:
    """Replace each draw by how often its row is drawn."""
    for i in range(len(draws)):
        draws[i] = times_drawn(draws[i], times_by_draw)


@inline
def _inverse(odd: Any) -> Any:
    """Return the inverse modulo 2 ** 64, which tests divisibility without a division.

    A number is a multiple of `odd` exactly when its product with the inverse is at most 2 ** 64 / `odd`.
    """
    inverse = odd
    for _ in range(5):
        inverse *= np.uint64(2) - odd * inverse
    return inverse


@inline
def _measure_noise(page: PageRecord, weights: Array, step: int, tally: Tally) -> None:
    numbers, grad_hess = array_at(page.row_numbers, (page.rows,), np.int64), grad_hess_of(page)
    first, stride = (0, 1) if page.row_numbers else (-page.first_row % step, step)
    terms = np.empty((2, page.rows // stride + 1))
    inverse, most = _inverse(np.uint64(step)), _ALL_ONES // np.uint64(step)
    for output in range(len(grad_hess)):
        count = learnt = 0
        for row in range(first, page.rows, stride):
            if not page.row_numbers or np.uint64(numbers[row]) * inverse <= most:
                gradient = np.float64(grad_hess[output, row, 0])
                terms[0, count], terms[1, count] = gradient * gradient, grad_hess[output, row, 1]
                learnt += weights[row] != 0
                count += 1
        atomic_add(tally.noise_count, 0, learnt)
        add_exactly(tally.noise_squares, terms[0, :count], np.ones(count))
        add_exactly(tally.noise_hessians, terms[1, :count], np.ones(count))


@inline
def weighted(gradient: float, hessian: float, weight: float, unit: float) -> tuple[Any, Any]:
    """Return a row's gradient and hessian as the float32 that are stored."""
    gradient, hessian = gradient * (weight / unit), hessian * weight
    is_left_out = weight == 0.0
    stored_gradient = np.float32(0.0 if is_left_out else gradient)
    stored_hessian = np.float32(0.0 if is_left_out or hessian < 0.0 else hessian)
    return stored_gradient, stored_hessian


@inline
def magnitude_bits(value: Any) -> Any:
    """Return the bits of a float32 without its sign. As integers they compare fast, and NaN is largest."""
    return np.int32(float32_bits(value) & 0x7FFFFFFF)


@inline
def _largest(flat: Array, gradient: int, hessian: int) -> tuple[int, int]:
    """Update two running maxima of `magnitude_bits` from `flat`, in which gradients and hessians alternate."""
    largest_gradient, largest_hessian = np.int32(gradient), np.int32(hessian)
    for row in range(len(flat) // 2):
        largest_gradient = max(largest_gradient, magnitude_bits(flat[2 * row]))
        largest_hessian = max(largest_hessian, magnitude_bits(flat[2 * row + 1]))
    return np.int64(largest_gradient), np.int64(largest_hessian)  # type: ignore[return-value]


@kernel
def store_gradients(
    gradients: Array, hessians: Array, weights: Array, gradient_unit: float, grad_hess: Array
) -> tuple[int, int]:
    """Write weighted derivatives into float32 `grad_hess` of shape (outputs, rows, 2).

    Returns the largest `magnitude_bits` of each.
    """
    largest_gradient = largest_hessian = 0
    for output in range(len(grad_hess)):
        flat = grad_hess[output].reshape(-1)
        for row in range(len(weights)):
            pair = weighted(gradients[output, row], hessians[output, row], weights[row], gradient_unit)
            flat[2 * row], flat[2 * row + 1] = pair
        largest_gradient, largest_hessian = _largest(flat, largest_gradient, largest_hessian)
    return largest_gradient, largest_hessian


@inline
def rounding_key(position: int, output: int, seed: int) -> Any:
    """Return the key by which a value is rounded. Row r's gradient has position 2 r, and its hessian 2 r + 1."""
    return np.uint32(position * _GOLDEN + seed + output * 0x632BE5AB)


@inline
def rounded(value: Any, scale: Any, inverse_scale: Any, key: Any) -> Any:
    """Round a float32 to a multiple of 1 / scale, up or down by a hash of its key, so that sums stay unbiased."""
    bits = np.uint32(np.uint32(key ^ (key >> np.uint32(15))) * np.uint32(0x85EBCA6B))
    draw = np.float32(np.int32(bits >> np.uint32(20))) * np.float32(2.0**-12)
    return floor32(value * scale + draw) * inverse_scale


@kernel
def coarsen(grad_hess: Array, first_row: int, numbers: Array, seed: int, scales: tuple[float, float]) -> None:
    """Round the gradients of rows that have these `numbers`, or if that is empty, those from `first_row` on."""
    # A key is the sum of those of two parts of its position. With tables for one part and for the scales, the
    # inner loop works on eight values at once.
    keys, factors = _FIRST_KEYS.copy(), np.empty((2, 2 * _RUN), np.float32)
    for i in range(2 * _RUN):
        factors[0, i], factors[1, i] = scales[i % 2], 1 / scales[i % 2]
    for start in range(0, grad_hess.shape[1], _RUN):
        some, first = numbers[start : start + _RUN], 0 if len(numbers) else first_row + start
        for i in range(len(some)):
            keys[2 * i] = rounding_key(2 * some[i], 0, 0)
            keys[2 * i + 1] = rounding_key(2 * some[i] + 1, 0, 0)
        for output in range(len(grad_hess)):
            flat = grad_hess[output, start : start + _RUN].reshape(-1)
            rest = rounding_key(2 * first, output, seed)
            for i in range(len(flat)):
                flat[i] = rounded(flat[i], factors[0, i], factors[1, i], np.uint32(keys[i] + rest))
