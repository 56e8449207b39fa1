"""The scale under which some censored times are likeliest, given their predictions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dboost.kernels.elementary import log_each
from dboost.kernels.jit import Array
from dboost.learning.merging import ordered_sum
from dboost.learning.objectives.aft import FailureTime
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch

_LEAST_SCALE, _MOST_SCALE = 1e-4, 1e2
_MOST_STEPS, _MOST_HALVINGS, _TOLERANCE = 20, 20, 1e-3
# The objective's own scale counts as this many events, so that a few rows give a sane answer.
_PRIOR_EVENTS = 2


class ScaleFit(NamedTuple):
    scale: float
    mean_loss: float


class _Point(NamedTuple):
    """A scale, a constant that is added to the scores, and the loss there with the Newton step from there."""

    scale: float
    shift: float
    loss: float
    step: tuple[float, float]


def fit_scale(objective: FailureTime, rows: Rows) -> ScaleFit:
    """Maximise the likelihood over the scale and a shift of all scores. The rows' order decides the last bits.

    Under censoring the best scores depend on the scale, and the shift allows for that. A step takes each
    residual z to (1 + a) z - b, because the loss is convex in a and b.
    """
    rows = replace(rows, weights=rows.weights / _mean(rows.weights))
    distances, scratch = objective.log_times(rows) - rows.scores[0], Scratch()
    events = _mean(rows.weights * rows.targets[1]) + (prior := _PRIOR_EVENTS / len(rows))

    def at(scale: float, shift: float) -> _Point:
        shifted = replace(rows, scores=rows.scores + shift)
        losses, (gradients,), (hessians,) = replace(objective, scale=scale).derivatives(shifted, scratch)
        z = (distances - shift) / scale
        slopes, curvatures = rows.weights * gradients / -scale, rows.weights * hessians
        ratio = objective.scale / scale
        pull = prior * ratio * ratio
        loss = _mean(rows.weights * losses) + pull / 2 - prior * float(log_each(np.array([ratio]))[0])
        by_a, by_b = _mean(slopes * z) + pull - events, -_mean(slopes)
        aa = _mean(curvatures * z * z) + pull + events
        ab = -_mean(curvatures * z)
        bb = _mean(curvatures) + prior
        determinant = aa * bb - ab * ab
        step = (ab * by_b - bb * by_a) / determinant, (ab * by_a - aa * by_b) / determinant
        return _Point(scale, shift, loss, step)

    def improved(point: _Point) -> _Point | None:
        a, b = point.step
        for _ in range(_MOST_HALVINGS):
            if max(abs(a), abs(b)) < _TOLERANCE:
                break
            scale = min(max(point.scale / max(1 + a, 0.25), _LEAST_SCALE), _MOST_SCALE)
            if (other := at(scale, point.shift + b * scale)).loss < point.loss:
                return other
            a, b = a / 2, b / 2
        return None

    best = at(objective.scale, 0.0)
    for _ in range(_MOST_STEPS):
        if (better := improved(best)) is None:
            break
        best = better
    return ScaleFit(best.scale, best.loss)


def _mean(values: Array) -> float:
    return ordered_sum(values) / len(values)
