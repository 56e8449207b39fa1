"""What a pass needs to start a round, and what it reports of the round's gradients."""

import numpy as np

from dboost.kernels.gradients import GradientRules, Tally
from dboost.kernels.intrinsics import kernel_address
from dboost.kernels.passes import Loss
from dboost.kernels.sums import DIGITS
from dboost.learning.merging import ExactSum, Largest
from dboost.learning.objectives.base import CompiledObjective, Objective
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import GradientSummary

_NOISE_ROWS = 2**14  # About this many rows estimate a round's noise.
_ALL_ROWS = np.empty((0, 2))


def compiled_loss(objective: Objective) -> Loss | None:
    """Return the objective as a pass can call it, or None if it needs Python."""
    kind = type(objective)
    is_unchanged = kind.differentiate is CompiledObjective.differentiate and all(
        getattr(kind, name) is getattr(Objective, name) for name in ("derivatives", "loss_weights")
    )
    if not (isinstance(objective, CompiledObjective) and is_unchanged):
        return None
    (function, settings), line, table = objective.kernel(), np.empty(1), np.empty((1, 1))
    address = kernel_address(function, line, table, line, line, table, table)
    return Loss(address, np.array(settings, np.float64))


def gradient_rules(spec: FitSpec, number: int, needs_noise: bool) -> GradientRules:
    """Return the rules of round `number`. Round 0 draws no sample, and measures the noise on every row."""
    sampler = spec.round_sampler
    is_drawn = number > 0 and not sampler.takes_all_rows and not sampler.needs_gradients
    return GradientRules(
        unit=float(spec.gradient_unit),
        rounding_seed=spec.quantiser.rounding_seed(number),
        stream=np.uint64(sampler.stream(number) if is_drawn else 0),
        times_by_draw=sampler.times_by_draw if is_drawn else _ALL_ROWS,
        noise_step=(spec.rows // _NOISE_ROWS | 1) * needs_noise if number else 1,
    )


def new_tally() -> Tally:
    loss, squares, hessians = np.zeros((3, DIGITS), np.int64)
    return Tally(loss, squares, hessians, np.zeros(1, np.int64), np.zeros(2, np.int64))


def summarise(tally: Tally, rules: GradientRules) -> GradientSummary:
    gradient, hessian = tally.largest.tolist()
    summary = GradientSummary((Largest(gradient), Largest(hessian)))
    if not rules.noise_step:
        return summary
    squares, hessians = ExactSum.of_digits(tally.noise_squares), ExactSum.of_digits(tally.noise_hessians)
    return summary._replace(noise=(int(tally.noise_count[0]), squares, hessians))
