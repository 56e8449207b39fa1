"""The reducer's side of starting a round: its rows, its scales, and if possible its roots' histograms."""

import math
from dataclasses import dataclass

import numpy as np

from dboost.errors import ParameterError
from dboost.learning.histograms import Histograms
from dboost.learning.quantisation import Scales
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import (
    GradientSummary,
    HistogramRequest,
    Noise,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.requests import Shards
from dboost.training.sampling import SampleInPlace
from dboost.training.worker.requests import FinishRound


@dataclass(frozen=True)
class StartedRound:
    scales: Scales
    noise: Noise | None
    root_histograms: Histograms | None


def diverged(number: int) -> ParameterError:
    if number == 0:
        return ParameterError(
            "The gradients are not finite before the first round. Is an offset or a class weight too large? "
            "Under a log link, the offset is the log of the exposure."
        )
    return ParameterError(f"Training diverged at round {number}. Lower learning_rate, or raise reg_lambda.")


class RoundStarter:
    """Starts rounds. The roots' histograms are filled at the last round's scales, and dropped if those change."""

    def __init__(self, shards: Shards, spec: FitSpec) -> None:
        self._shards, self._spec = shards, spec
        self._last_scales: Scales | None = None

    def start(
        self, update: RoundUpdate | None, finished: int, number: int, capacity: int
    ) -> tuple[RoundReply, StartedRound]:
        """Add round `finished` and start round `number`. One pass can fill `capacity` histograms."""
        roots, sampler = np.arange(self._spec.objective.outputs), self._spec.round_sampler
        guess = self._last_scales
        wanted = HistogramRequest(roots, roots, guess) if guess and len(roots) <= capacity else None
        samples_afterwards = number > 0 and sampler.needs_gradients and not sampler.takes_all_rows
        start = RoundStart(number, None if samples_afterwards else wanted)
        reply = self._shards.ask(FinishRound(update, finished, start))
        if (gradients := reply.gradients) is None:
            raise ParameterError("The sample has no rows. Raise subsample.")
        scales = self._scales(gradients, finished)
        if gradients.sizes is not None:
            certain_size = sampler.certain_size(gradients.sizes)
            gradients = self._shards.ask(SampleInPlace(RoundStart(number, wanted), certain_size))
            scales = self._scales(gradients, finished)
        self._last_scales = scales
        histograms = gradients.histograms if scales == guess else None
        return reply, StartedRound(scales, _noise(gradients), histograms)

    def _scales(self, gradients: GradientSummary, finished: int) -> Scales:
        gradient, hessian = np.array([x.value for x in gradients.largest], np.int32).view(np.float32).tolist()
        if not math.isfinite(gradient + hessian):
            raise diverged(finished)
        return self._spec.quantiser.scales(gradient, hessian, self._spec.rows)


def _noise(gradients: GradientSummary) -> Noise | None:
    if gradients.noise is None:
        return None
    count, squares, hessians = gradients.noise
    return Noise(float(hessians) / count, squares / hessians) if squares / hessians > 0 else None
