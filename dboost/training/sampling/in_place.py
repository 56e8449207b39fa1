"""Drawing one round's rows by gradient, which needs the sizes of all gradients first."""

from dataclasses import dataclass, replace

from dboost.training.protocol.messages import GradientSummary, RoundStart
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Journal, Request
from dboost.training.worker.shard import Shard


def _without_histograms(journal: Journal, request: "SampleInPlace") -> None:
    journal.round.append(replace(request, start=replace(request.start, roots=None)))


@dataclass(frozen=True)
class SampleInPlace(Request[GradientSummary], replay=_without_histograms, premerge=True):
    """Draws rows by the size of their stored gradients, and leaves the others out of the round."""

    start: RoundStart
    certain_size: float

    def answer(self, shard: Shard) -> GradientSummary | None:
        return shard.fit.backends[TRAIN].sample_in_place(self.start, self.certain_size)
