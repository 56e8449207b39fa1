"""The outputs that target statistics are about. Thousands would take too long, so a few projections stand in."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.vector_leaves import project
from dboost.learning.quantisation import Noise, Scales
from dboost.learning.vector_leaves import draw_signs
from dboost.training.protocol.fit_spec import FitSpec

_MOST_OUTPUTS, _PROJECTIONS = 1000, 32


def statistic_outputs(spec: FitSpec) -> int:
    return _PROJECTIONS if spec.objective.outputs > _MOST_OUTPUTS else spec.objective.outputs


def statistic_gradients(grad_hess: Array) -> Array:
    """Return gradients of shape (outputs, rows, 2) as they are, or the projections of too many."""
    if len(grad_hess) <= _MOST_OUTPUTS:
        return grad_hess
    projections = np.empty((_PROJECTIONS, *grad_hess.shape[1:]), np.float32)
    project(np.ascontiguousarray(grad_hess), draw_signs(0, 0, _PROJECTIONS, len(grad_hess)), projections)
    return projections


def statistic_units(spec: FitSpec, scales: Scales, noise: Noise) -> tuple[Scales, Noise]:
    """Convert the scales and the noise of what the trees split on to those of `statistic_gradients`."""
    outputs = spec.objective.outputs
    is_projected = outputs > _MOST_OUTPUTS
    if is_projected:
        room = 2 ** outputs.bit_length()
        scales = Scales(scales.gradient / room, scales.hessian / room)
    # A projection has a quarter of the sum of the outputs' hessians.
    ours, theirs = (outputs / 4 if x else 1.0 for x in (is_projected, spec.params.vector_leaves))
    return scales, noise._replace(hessian=noise.hessian * (ours / theirs))
