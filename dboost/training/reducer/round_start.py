"""The reducer's side of starting a round: its rows, its scales, and if possible its roots' histograms."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.feature_choice import FeatureChoice
from dboost.kernels.jit import Array
from dboost.learning.quantisation import GradientPrecision, Noise
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    AnyHistograms,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.requests import Shards
from dboost.training.reducer.constraints import Constraints
from dboost.training.sampling.in_place import SampleInPlace
from dboost.training.worker.requests import FinishRound


@dataclass(frozen=True)
class StartedRound:
    root_paths: Array
    choice: FeatureChoice
    precision: GradientPrecision
    largest: tuple[float, float]
    """The largest of the round's gradients, and of its hessians."""
    noise: Noise | None
    root_histograms: AnyHistograms | None


def diverged(number: int) -> ParameterError:
    if number == 0:
        return ParameterError(
            "The gradients are not finite before the first round. Is an offset or a class weight too large? "
            "Under a log link, the offset is the log of the exposure."
        )
    return ParameterError(f"Training diverged at round {number}. Lower learning_rate, or raise reg_lambda.")


def request_for(nodes: Array, precision: GradientPrecision, choice: FeatureChoice) -> HistogramRequest:
    return HistogramRequest(nodes, precision, None if choice.of_trees.all() else choice.of_trees)


class RoundStarter:
    """Starts rounds at the last round's precision. What depends on that is done again if the precision changes."""

    def __init__(self, shards: Shards, spec: FitSpec, constraints: Constraints) -> None:
        self._shards, self._spec, self._constraints = shards, spec, constraints
        self._last_precision = spec.quantiser.constant

    def start(
        self, update: RoundUpdate | None, finished: int, number: int, capacity: int
    ) -> tuple[RoundReply, StartedRound]:
        """Add round `finished` and start round `number`. One pass can fill `capacity` histograms."""
        paths, sampler = self._spec.root_paths(number), self._spec.round_sampler
        roots, choice = np.arange(len(paths)), self._constraints.choice(paths)

        def at(precision: GradientPrecision | None) -> RoundStart:
            wanted = request_for(roots, precision, choice) if precision and len(roots) <= capacity else None
            return RoundStart(number, precision, wanted)

        guess = self._last_precision
        samples_afterwards = number > 0 and sampler.needs_gradients and not sampler.takes_all_rows
        reply = self._shards.ask(FinishRound(update, finished, at(None if samples_afterwards else guess)))
        if (gradients := reply.gradients) is None:
            raise ParameterError("The sample has no rows. Raise subsample.")
        precision = self._precision(gradients, finished, number)
        if gradients.sizes is not None:
            gradients = self._shards.ask(SampleInPlace(at(guess), sampler.certain_size(gradients.sizes)))
            precision = self._precision(gradients, finished, number)
        histograms = gradients.histograms if precision == guess else None
        if precision != guess and (precision.is_coarse or (guess and guess.is_coarse)):
            # Rounding has changed the stored gradients, or has yet to, so they must be computed again.
            again = self._shards.ask(FinishRound(None, finished, at(precision))).gradients
            histograms = again.histograms if again else None
        self._last_precision = precision
        return reply, StartedRound(
            paths, choice, precision, _largest(gradients), _noise(gradients), histograms
        )

    def _precision(self, gradients: GradientSummary, finished: int, number: int) -> GradientPrecision:
        gradient, hessian = _largest(gradients)
        if not math.isfinite(gradient + hessian):
            raise diverged(finished)
        noise = _noise(gradients) if number else None  # Round 0 serves statistics, which need no speed.
        return self._spec.quantiser.precision((gradient, hessian), noise, self._spec.rows)


def _largest(gradients: GradientSummary) -> tuple[float, float]:
    gradient, hessian = np.array([x.value for x in gradients.largest], np.int32).view(np.float32).tolist()
    return gradient, hessian


def _noise(gradients: GradientSummary) -> Noise | None:
    if gradients.noise is None:
        return None
    count, squares, hessians = gradients.noise
    return Noise(float(hessians) / count, squares / hessians, count) if squares / hessians > 0 else None
