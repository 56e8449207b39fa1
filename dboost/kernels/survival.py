"""The likelihood of censored times, and the pairs of rows that a concordance counts.

In an accelerated failure time model, the log of a time is the score plus `scale` times some noise. A row's
*residual* is the value of that noise. Its loss is minus the log of the density there if the event was observed, and
otherwise of the chance of a larger value.
"""

import numpy as np

from dboost.kernels.elementary import exp, log
from dboost.kernels.jit import Array, inline, kernel

DISTRIBUTIONS = ("normal", "logistic", "extreme")
_NORMAL, _LOGISTIC, _EXTREME = range(3)

_LOG_ROOT_TWO_PI = 0.9189385332046728
_EXTREME_MEDIAN = -0.36651292058166435  # This is log(log(2)).
_LEAST_HESSIAN, _LEAST_TIME = 1e-16, 1e-300
_FAR_OUT = 1e3  # From this residual on, a censored row's hessian is 1 to six digits under the normal.
_STEEPEST, _LARGEST_EXPONENT = 5.0, 100.0
_STEP_BEYOND = 2.0


@inline
def mills_ratio(x: float) -> float:
    """Return the standard normal's upper tail over its density, for x >= 0, with a relative error below 1e-11.

    The polynomial interpolates (x + 4) times the ratio at 16 Chebyshev points of (x - 4) / (x + 4).
    """
    inverse = 1.0 / (x + 4.0)
    u = (x - 4.0) * inverse
    u2 = u * u
    u4 = u2 * u2
    a = (1.893219063302932 - u * 1.5237709108127209) + u2 * (0.9704095555809137 - u * 0.46754096393652)
    b = (0.15139174707845604 - u * 0.018900431008877) - u2 * (0.008722169391943702 - u * 0.004087694899095)
    c = (3.3372269893306e-4 - u * 5.7862517624585e-4) - u2 * (3.5670085622996e-6 - u * 8.6677504100408e-5)
    d = (1.2302552931942e-7 - u * 1.3073881746095e-5) - u2 * (2.0065908756806e-7 - u * 1.3577882782556e-6)
    return ((a + u4 * b) + u4 * u4 * (c + u4 * d)) * inverse


# Each of these three finds the residuals in `losses`, and writes the loss and its derivatives by the residual.


@inline
def _normal(events: Array, losses: Array, slopes: Array, curvatures: Array) -> None:
    for i in range(len(events)):
        slopes[i] = exp(-(0.5 * losses[i] * losses[i] + _LOG_ROOT_TWO_PI))
    for i in range(len(events)):
        curvatures[i] = mills_ratio(abs(losses[i]))
    for i in range(len(events)):
        z, density, ratio = losses[i], slopes[i], curvatures[i]
        # Above zero the density is kept out of the tail, where it would underflow.
        tail = ratio if z > 0.0 else 1.0 - density * ratio
        hazard = (1.0 if z > 0.0 else density) / tail
        is_observed, at_density = events[i] != 0.0, 0.5 * z * z + _LOG_ROOT_TWO_PI
        censored = (at_density if z > 0.0 else 0.0) - log(tail)
        losses[i] = at_density if is_observed else censored
        slopes[i] = z if is_observed else hazard
        curvatures[i] = 1.0 if is_observed | (z > _FAR_OUT) else hazard * (hazard - z)


@inline
def _damped(slope: float, curvature: float, z: float) -> float:
    """Where a loss is straight, raise its curvature so that a Newton step ends near the row's own time."""
    least = abs(slope) / (abs(z) + _STEP_BEYOND)
    return curvature if curvature > least else least


@inline
def _logistic(events: Array, losses: Array, slopes: Array, curvatures: Array) -> None:
    for i in range(len(events)):
        slopes[i] = exp(-abs(losses[i]))
    for i in range(len(events)):
        z, small, factor = losses[i], slopes[i], 1.0 + events[i]
        larger = 1.0 / (1.0 + small)
        losses[i] = factor * (log(1.0 + small) + (z if z > 0.0 else 0.0)) - events[i] * z
        slopes[i] = slope = factor * (larger if z > 0.0 else small * larger) - events[i]
        curvatures[i] = _damped(slope, factor * small * larger * larger, z)


@inline
def _extreme(events: Array, losses: Array, slopes: Array, curvatures: Array) -> None:
    """Beyond `_STEEPEST` the slope goes on in a straight line, or one row could outweigh all the others."""
    for i in range(len(events)):
        z = losses[i] + _EXTREME_MEDIAN
        hazard = exp(z if z < _LARGEST_EXPONENT else _LARGEST_EXPONENT)
        curvature = hazard if z < _STEEPEST else exp(_STEEPEST)
        losses[i] = hazard - events[i] * z
        slopes[i] = slope = curvature * (1.0 if z < _STEEPEST else 1.0 + z - _STEEPEST) - events[i]
        curvatures[i] = _damped(slope, curvature, z)


@kernel
def failure_time(
    labels: Array, scores: Array, losses: Array, gradients: Array, hessians: Array, settings: Array
) -> None:
    """A loss as in `dboost.kernels.losses`, whose labels are the times and then the events.

    The settings are the distribution's position in `DISTRIBUTIONS`, the scale, and the time that stands for zero.
    The score is the log of the median time. The derivatives are those of the loss times the squared scale, so that
    penalties have the same strength at every scale.
    """
    rows, distribution, scale, zero_time = len(losses), settings[0], settings[1], settings[2]
    times, events, slopes, curvatures = labels[:rows], labels[rows:], gradients[0], hessians[0]
    log_times, inverse_scale, log_scale = np.empty(rows), 1.0 / scale, log(scale)
    for i in range(rows):
        log_times[i] = log(times[i] if times[i] > _LEAST_TIME else zero_time)
    for i in range(rows):
        losses[i] = (log_times[i] - scores[0, i]) * inverse_scale
    if distribution == _NORMAL:
        _normal(events, losses, slopes, curvatures)
    elif distribution == _LOGISTIC:
        _logistic(events, losses, slopes, curvatures)
    else:
        _extreme(events, losses, slopes, curvatures)
    for i in range(rows):
        counts = (events[i] != 0.0) | (times[i] > 0.0)  # A row that is censored at zero tells nothing.
        losses[i] = losses[i] + events[i] * (log_times[i] + log_scale) if counts else 0.0
        slopes[i] = -scale * slopes[i] if counts else 0.0
        curvatures[i] = curvatures[i] if counts & (curvatures[i] > _LEAST_HESSIAN) else _LEAST_HESSIAN


@inline
def _add_at_rank(tree: Array, rank: int, weight: float) -> None:
    position = rank + 1
    while position < len(tree):
        tree[position] += weight
        position += position & -position


@inline
def _weight_before(tree: Array, rank: int) -> float:
    """Return the weight of all lower ranks in a Fenwick tree, plus half of that of this rank."""
    total = 0.0
    for position in (rank, rank + 1):
        while position > 0:
            total += tree[position]
            position -= position & -position
    return total / 2


@kernel
def count_concordant(starts: Array, ranks: Array, weights: Array) -> Array:
    """For each time, weigh the pairs of an event at that time and a row that is predicted to last longer.

    The cells of the ascending times begin at `starts`, which ends with their number. A cell has the rank of its
    prediction, with 0 for the longest, and float `weights` of censored and of observed rows. Equal predictions
    count half. The result has shape (2, times): pairs with later rows, and with censored rows of the same time.
    """
    tree, pairs = np.zeros(len(ranks) + 1), np.zeros((2, len(starts) - 1))
    for time in range(len(starts) - 2, -1, -1):
        # Censored rows join the tree between the two counts, and observed ones after them.
        for kind in range(2):
            for cell in range(starts[time], starts[time + 1]):
                pairs[kind, time] += weights[cell, 1] * _weight_before(tree, ranks[cell])
            for cell in range(starts[time], starts[time + 1]):
                _add_at_rank(tree, ranks[cell], weights[cell, kind])
        pairs[1, time] -= pairs[0, time]
    return pairs
