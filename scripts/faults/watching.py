"""Seeing, from the scheduler's process, which phase a job is in and which workers it uses."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from dboost.runtime.cluster.coordinator import Coordinator
from dboost.runtime.cluster.membership import Membership
from dboost.training.protocol.partition import TRAIN

PHASES = {
    "summary": "Summarise",
    "binning": "WritePages",
    "start": "BeginFit SumForBaseScore AddRounds HistogramCapacity",
    "statistics": "AssignFolds SampleRows SampleKeys TallyCategories NameCategories EncodeCategories AddFeatures",
    "mid-tree": "BuildHistograms",
    "refit": "CountBuckets SumClipped",
    "end of round": "FinishRound Resample",
    "rebinning": "SampleHessians BinAgain",
    "validation": "",
    "prediction": "WritePredictions",
}
_PHASE_OF = {request: phase for phase, requests in PHASES.items() for request in requests.split()}


def _phase_of(request: Any) -> str | None:
    phase = _PHASE_OF.get(type(request).__name__)
    return "validation" if phase and getattr(request, "dataset", TRAIN) != TRAIN else phase


@dataclass
class Watch:
    phase: str | None = None
    """Of the request that the workers are answering now."""
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """How long each finished request took, by phase."""
    asked: list[str] = field(default_factory=list)
    """The workers that were called last."""
    used: set[str] = field(default_factory=set)


@contextmanager
def watching(on_call: Callable[[Watch], None] = lambda _: None) -> Iterator[Watch]:
    """`on_call` runs on the scheduler's event loop, just before workers are called."""
    watch, ask = Watch(), Coordinator.ask

    def timed_ask(crew: Coordinator, request: Any) -> Any:
        watch.phase, started = _phase_of(request), time.monotonic()
        try:
            return ask(crew, request)
        finally:
            if watch.phase:
                watch.seconds[watch.phase].append(time.monotonic() - started)
            watch.phase = None

    def noted(method: Callable[..., Any]) -> Callable[..., Any]:
        async def call(roster: Membership, members: Any, *others: Any) -> Any:
            watch.asked = sorted(member.address for member in members)
            watch.used.update(watch.asked)
            on_call(watch)
            return await method(roster, members, *others)

        return call

    with (
        patch.object(Coordinator, "ask", timed_ask),
        patch.multiple(Membership, exchange=noted(Membership.exchange), relay=noted(Membership.relay)),
    ):
        yield watch
