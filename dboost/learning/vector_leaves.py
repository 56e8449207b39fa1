"""When trees get a vector in each leaf, and the arithmetic of such trees.

A round then grows a few trees, however many outputs there are. Each splits on its own *projection*, which is a sum
of all outputs' gradients with random signs. A split's expected gain on that is in proportion to its gains on the
outputs, added up. The leaves are then fitted to every output.
"""

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.elementary import log_each
from dboost.kernels.hashing import draw_uniform
from dboost.kernels.jit import Array
from dboost.learning.boosting import STRATEGIES
from dboost.learning.objectives.base import Objective
from dboost.learning.randomness import stream
from dboost.params import MANY_OUTPUTS, TreeParams

_MOST_TREES, _MOST_OUTPUTS_A_ROUND = 10, 10_000
_MOST_ROUND_VALUES = 2**22  # Each thread sums 16 bytes for each value of a round's leaves.
_MOST_PLAIN_TREES = 1000
_LARGEST_GRADIENT = 1e20  # Leaves hold float32.
_PAGE_SCORES = 2**18


def settle_vector_leaves(
    params: TreeParams, objective: Objective, gradient_unit: float, favours_randomness: bool
) -> bool:
    """Return whether a fit has vector leaves.

    Unless something forbids them, they are the default for many outputs, where they are faster, and for a few
    classes if the fit favours randomness, where they are more accurate.
    """
    obstacle = _obstacle(params, objective, gradient_unit)
    if params.vector_leaves and obstacle:
        raise ParameterError(f"vector_leaves cannot be used {obstacle}.")
    if params.vector_leaves is None and obstacle and objective.outputs > _MOST_PLAIN_TREES:
        raise ParameterError(
            f"{objective.outputs:,} outputs need vector leaves, which cannot be used {obstacle}. "
            "To grow a tree for each output in every round, give vector_leaves=False."
        )
    if params.vector_leaves is None:
        helps = objective.outputs >= MANY_OUTPUTS or (favours_randomness and _has_few_classes(objective))
        return helps and not obstacle
    return params.vector_leaves


def _has_few_classes(objective: Objective) -> bool:
    return objective.link == "softmax" and 2 < objective.outputs < MANY_OUTPUTS


def _obstacle(params: TreeParams, objective: Objective, gradient_unit: float) -> str | None:
    most_leaves = _MOST_ROUND_VALUES // objective.outputs
    is_too_large = _most_leaves(params) > most_leaves
    units = gradient_unit * (np.ones(1) if objective.leaf_units is None else objective.leaf_units)
    obstacles = {
        "with one output": objective.outputs == 1,
        f"with {objective.name}, whose leaves are quantiles": objective.leaf_quantiles is not None,
        "in a forest": not STRATEGIES[params.boosting].is_sequential,
        "with monotone_constraints": any((params.monotone_constraints or {}).values()),
        f"with trees of over {most_leaves:,} leaves. Set max_leaves, or lower max_depth": is_too_large,
        "with labels this large or small": max(units.max(), 1 / units.min()) >= _LARGEST_GRADIENT,
    }
    return next((reason for reason, holds in obstacles.items() if holds), None)


def _most_leaves(params: TreeParams) -> int:
    return min(params.max_leaves or 2**64, 1 << min(params.max_depth or 64, 64))


def trees_a_round(params: TreeParams, outputs: int) -> int:
    """Several trees share the cost of a round's gradients. Very large trees are fewer, to save memory."""
    affordable = min(_MOST_OUTPUTS_A_ROUND, _MOST_ROUND_VALUES // _most_leaves(params)) // outputs
    return max(1, min(_MOST_TREES, outputs, affordable))


def page_rows_for(outputs: int) -> int:
    """Return how many rows a page may have if its scores and gradients are to stay in the CPU's cache."""
    return _PAGE_SCORES // outputs


def draw_signs(seed: int, number: int, projections: int, outputs: int, are_mixed: bool = True) -> Array:
    """Return the signs of the projections of round `number`, in the shape (projections, outputs).

    If they `are_mixed`, each has both signs. A softmax needs that, because its gradients add up to zero.
    """
    draws = draw_uniform(np.uint64(stream("signs", seed, number)), 0, np.empty(projections * outputs))
    signs = np.where((draws := draws.reshape(-1, outputs)) < 0.5, -1.0, 1.0)
    if are_mixed:
        alike = np.flatnonzero(np.ptp(signs, axis=1) == 0)
        signs[alike, draws[alike].argmin(axis=1)] *= -1
    return signs


def leaf_vectors(
    gradients: Array, hessians: Array, params: TreeParams, objective: Objective, rate: float
) -> Array:
    """Return what leaves add to the scores, from their sums. All have the shape (leaves, outputs).

    A round's trees are fitted to the same gradients. Each takes the learning rate's share of its Newton step, but
    together they take at most a whole step, so that they cannot overshoot even if they are all alike. For a few
    classes each takes half as much, so that a fit needs about as many rounds as with a tree for each class.
    """
    trees = trees_a_round(params, objective.outputs)
    rate /= 2 if _has_few_classes(objective) else 1
    share = min(trees * rate, max(1.0, rate))
    curvatures, sizes = hessians + params.reg_lambda, np.maximum(np.abs(gradients) - params.reg_alpha, 0)
    sizes = np.divide(sizes, curvatures, out=np.zeros_like(sizes), where=curvatures > 0)
    if objective.leaf_units is not None:
        sizes *= objective.leaf_units
    sizes = share * np.minimum(sizes, objective.largest_step)
    if objective.link != "identity":
        # Where a rare class is r times as frequent as predicted, Newton's step is r - 1, and the best one is log r.
        sizes = log_each(1 + sizes.ravel()).reshape(sizes.shape)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(np.copysign(sizes / trees, -gradients), np.float32)
