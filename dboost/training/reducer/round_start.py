"""The reducer's side of opening a round: its rows, its scales, and if possible its roots' histograms."""

from dataclasses import dataclass

import numpy as np

from dboost.errors import ParameterError
from dboost.learning.histograms import Histograms
from dboost.learning.noise import Noise
from dboost.learning.quantisation import Scales
from dboost.learning.sampling import certain_size
from dboost.training.protocol.messages import (
    FitSpec,
    GradientSummary,
    HistogramRequest,
    RoundReply,
    RoundStart,
    RoundUpdate,
)
from dboost.training.protocol.requests import Shards
from dboost.training.worker.gradients import draws_by_gradient
from dboost.training.worker.requests import FinishRound, Resample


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
    """Roots are filled at the last round's scales, and thrown away if the scales have moved."""

    def __init__(self, shards: Shards, spec: FitSpec) -> None:
        self._shards, self._spec = shards, spec
        self._guess: Scales | None = None

    def advance(
        self, update: RoundUpdate | None, finished: int, number: int, batch: int
    ) -> tuple[RoundReply, StartedRound]:
        """Add round `finished` and open round `number`. One pass can fill `batch` histograms."""
        roots, guess = np.arange(self._spec.objective.outputs), self._guess
        opening = RoundStart(
            number, HistogramRequest(roots, roots, guess) if guess and len(roots) <= batch else None
        )
        resampling = number > 0 and draws_by_gradient(self._spec)
        reply = self._shards.ask(FinishRound(update, finished, RoundStart(number) if resampling else opening))
        if reply.opened is None:
            raise ParameterError("The sample has no rows. Raise subsample.")
        opened, scales = reply.opened, self._scales(reply.opened, finished)
        if opened.sizes is not None:
            opened = self._shards.ask(
                Resample(opening, certain_size(opened.sizes, self._spec.params.subsample))
            )
            scales = self._scales(opened, finished)
        self._guess = scales
        return reply, StartedRound(scales, _noise(opened), opened.histograms if scales == guess else None)

    def _scales(self, opened: GradientSummary, finished: int) -> Scales:
        gradient, hessian = opened.largest
        if (
            scales := Scales.fitting(gradient.value, hessian.value, self._spec.rows, self._spec.precision)
        ) is None:
            raise diverged(finished)
        return scales


def _noise(opened: GradientSummary) -> Noise | None:
    if opened.noise is None:
        return None
    count, squares, hessians = opened.noise
    return Noise(float(hessians) / count, squares / hessians) if squares / hessians > 0 else None
