"""The pass that ends one round and starts the next, on a card.

Each row goes through the steps of `dboost.kernels.passes.finish_pages`, with the CPU's own functions. The losses of
all rows would contend for a few digits of their exact sum. So each thread sums those of a *window* of exponents in
three *limbs*, which stand for the window's first digit and for those 32 and 64 places higher.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from dboost.cuda.compiler import cuda
from dboost.cuda.kernel import THREADS, Thread, card_kernel, int64, step
from dboost.cuda.pages import CardPage, Pages, own_rows, page_of, vector_at
from dboost.cuda.routing import Splits, leaf_of
from dboost.kernels import losses
from dboost.kernels.gradients import magnitude_bits, rounded, rounding_key, times_drawn, weighted
from dboost.kernels.hashing import mix, unit_interval
from dboost.kernels.intrinsics import atomic_add, atomic_max
from dboost.kernels.jit import Array
from dboost.kernels.sums import DIGITS, add_at_exponent, exponent_and_mantissa
from dboost.kernels.views import array_at

LOSSES = (
    *(losses.squared_error, losses.logistic, losses.cross_entropy, losses.exponential),
    *(losses.huber, losses.pinball, losses.tweedie),
)
"""The losses that a card can compute. A job names one by its position here."""

WINDOW = 48
LOSS, NOISE_SQUARES, NOISE_HESSIANS, NOISE_COUNT = range(0, 4 * DIGITS, DIGITS)
LARGEST, TALLY_SIZE = NOISE_COUNT + 1, NOISE_COUNT + 3
"""A tally is one int64 vector, with the fields of a `dboost.kernels.gradients.Tally` from these positions on."""

_LIMBS, _TOTALS = 3, 5  # A thread's totals are its limbs, and then its largest gradient and hessian.
_TOTALS_SIZE = _TOTALS * THREADS


class Adding(NamedTuple):
    splits: Splits
    values: int
    """The address of each node's value, or 0 if there is no round to add."""
    from_roots: int


class Measuring(NamedTuple):
    loss: int
    """A position in `LOSSES`, or -1 if the pass only adds a round."""
    settings: int
    setting_count: int
    first_exponent: int
    """The lowest biased exponent in the window. It changes the speed, never the sum."""


class Starting(NamedTuple):
    """The fields of `dboost.kernels.gradients.GradientRules`. The `unit` is 0 if no round is to be started."""

    unit: float
    rounding_seed: int
    gradient_scale: float
    hessian_scale: float
    stream: int
    times_by_draw: int
    draw_lines: int
    noise_step: int


class Finishing(NamedTuple):
    pages: Pages
    adding: Adding
    measuring: Measuring
    starting: Starting
    tally: int
    buffers: int
    """The address of floats in the shape (2 outputs + 1, all threads), for each thread's row."""


@step
def _add_round(job: Finishing, page: CardPage, row: int) -> None:
    scores, values = vector_at(page.scores, np.float64), vector_at(job.adding.values, np.float64)
    for output in range(job.pages.outputs):
        at, node = np.uint64(output * page.rows + row), output
        if not job.adding.from_roots:
            node = int64(vector_at(page.node_ids, np.uint32)[at]) >> 1
        scores[at] += values[np.uint64(leaf_of(node, job.adding.splits, page, row))]


@step
def _differentiate(job: Finishing, page: CardPage, row: int, thread: Thread) -> tuple[float, Array, Array]:
    """Return one row's loss, and its gradients and hessians in the shape (outputs, 1)."""
    outputs, own = job.pages.outputs, thread.block * thread.block_size + thread.number
    buffers = array_at(job.buffers, (2 * outputs + 1, thread.blocks * thread.block_size), np.float64)
    gradients, hessians = buffers[:outputs, own : own + 1], buffers[outputs : 2 * outputs, own : own + 1]
    loss, label = buffers[2 * outputs, own : own + 1], array_at(page.labels + 8 * row, (1,), np.float64)
    scores = array_at(page.scores, (outputs, page.rows), np.float64)[:, row : row + 1]
    settings = array_at(job.measuring.settings, (job.measuring.setting_count,), np.float64)
    kind = job.measuring.loss
    # A card cannot call a function by its address, so each of the `LOSSES` has a branch.
    if kind == 0:
        losses.squared_error(label, scores, loss, gradients, hessians, settings)
    elif kind == 1:
        losses.logistic(label, scores, loss, gradients, hessians, settings)
    elif kind == 2:
        losses.cross_entropy(label, scores, loss, gradients, hessians, settings)
    elif kind == 3:
        losses.exponential(label, scores, loss, gradients, hessians, settings)
    elif kind == 4:
        losses.huber(label, scores, loss, gradients, hessians, settings)
    elif kind == 5:
        losses.pinball(label, scores, loss, gradients, hessians, settings)
    else:
        losses.tweedie(label, scores, loss, gradients, hessians, settings)
    return loss[0], gradients, hessians


@step
def _add_term(job: Finishing, field: int, exponent: int, mantissa: int) -> None:
    add_at_exponent(vector_at(job.tally + 8 * field, np.int64), exponent, mantissa)


@step
def _limbs_of(job: Finishing, loss: float, weight: float) -> tuple[int, int, int]:
    """Return what a row adds to the limbs. A loss outside the window goes straight to the tally."""
    exponent, mantissa = exponent_and_mantissa(loss, weight)
    shift = exponent - job.measuring.first_exponent
    if not 0 <= shift < WINDOW:
        _add_term(job, LOSS, exponent, mantissa)
        return 0, 0, 0
    low = (mantissa << shift) & (2**32 - 1)
    rest = mantissa >> (32 - shift) if shift < 32 else mantissa << (shift - 32)
    return low, rest & (2**32 - 1), rest >> 32


@step
def _measure_noise(job: Finishing, gradient: float, hessian: float, weight: float) -> None:
    atomic_add(vector_at(job.tally, np.int64), NOISE_COUNT, int64(weight != 0))
    exponent, mantissa = exponent_and_mantissa(gradient * gradient, 1.0)
    _add_term(job, NOISE_SQUARES, exponent, mantissa)
    exponent, mantissa = exponent_and_mantissa(hessian, 1.0)
    _add_term(job, NOISE_HESSIANS, exponent, mantissa)


@step
def _coarse(value: Any, scale: float, key: Any) -> Any:
    return rounded(value, np.float32(scale), np.float32(1 / scale), key)


@step
def _start_row(
    job: Finishing, page: CardPage, row: int, gradients: Array, hessians: Array, weight: float
) -> tuple[int, int]:
    """Store a row's derivatives and put it in the roots. Returns the bits of its largest gradient and hessian."""
    rules, largest_gradient, largest_hessian = job.starting, 0, 0
    number = vector_at(page.row_numbers, np.int64)[row] if page.row_numbers else page.first_row + row
    if rules.draw_lines:
        times_by_draw = array_at(rules.times_by_draw, (rules.draw_lines, 2), np.float64)
        weight *= times_drawn(unit_interval(mix(rules.stream, number)), times_by_draw)
    grad_hess, node_ids = vector_at(page.grad_hess, np.float32), vector_at(page.node_ids, np.uint32)
    measures_noise = rules.noise_step != 0 and number % rules.noise_step == 0
    for output in range(job.pages.outputs):
        gradient, hessian = weighted(gradients[output, 0], hessians[output, 0], weight, rules.unit)
        largest_gradient = max(largest_gradient, magnitude_bits(gradient))
        largest_hessian = max(largest_hessian, magnitude_bits(hessian))
        if measures_noise:
            _measure_noise(job, np.float64(gradient), np.float64(hessian), weight)
        if rules.rounding_seed >= 0:
            seed = rules.rounding_seed
            gradient = _coarse(gradient, rules.gradient_scale, rounding_key(2 * number, output, seed))
            hessian = _coarse(hessian, rules.hessian_scale, rounding_key(2 * number + 1, output, seed))
        at = output * page.rows + row
        grad_hess[np.uint64(2 * at)], grad_hess[np.uint64(2 * at + 1)] = gradient, hessian
        node_ids[np.uint64(at)] = 2 * output + (weight == 0.0)
    return largest_gradient, largest_hessian


@step
def _finish_rows(job: Finishing, totals: Array, thread: Thread) -> None:
    low = middle = high = largest_gradient = largest_hessian = 0
    for chunk in range(thread.block, job.pages.chunks, thread.blocks):
        page = page_of(job.pages, chunk)
        for row in own_rows(job.pages, chunk, thread):
            if job.adding.values:
                _add_round(job, page, row)
            if job.measuring.loss < 0:
                continue
            loss, gradients, hessians = _differentiate(job, page, row, thread)
            weight = vector_at(page.weights, np.float64)[row] if page.weights else 1.0
            limbs = _limbs_of(job, loss, weight)
            low, middle, high = low + limbs[0], middle + limbs[1], high + limbs[2]
            if job.starting.unit:
                gradient, hessian = _start_row(job, page, row, gradients, hessians, weight)
                largest_gradient = max(largest_gradient, gradient)
                largest_hessian = max(largest_hessian, hessian)
    own = totals[_TOTALS * thread.number :]
    own[0], own[1], own[2], own[3], own[4] = low, middle, high, largest_gradient, largest_hessian


@step
def _add_totals(job: Finishing, totals: Array, thread: Thread) -> None:
    for kind in range(thread.number, _TOTALS, thread.block_size):
        total = 0
        for other in range(thread.block_size):
            value = totals[_TOTALS * other + kind]
            total = total + value if kind < _LIMBS else max(total, value)
        if kind < _LIMBS:
            _add_term(job, LOSS, job.measuring.first_exponent + 32 * kind, total)
        else:
            atomic_max(vector_at(job.tally, np.int64), LARGEST + kind - _LIMBS, total)


@card_kernel()
def finish_rows(job: Finishing) -> None:
    """Any number of blocks share the chunks."""
    thread = Thread(cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x, cuda.gridDim.x, cuda.blockIdx.y)
    totals = cuda.shared.array(_TOTALS_SIZE, types.int64)
    _finish_rows(job, totals, thread)
    cuda.syncthreads()
    _add_totals(job, totals, thread)
