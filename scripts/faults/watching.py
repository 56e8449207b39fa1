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
from dboost.runtime.cluster.runner import ClusterRunner
from dboost.runtime.cluster.scheduler import SchedulerService
from dboost.runtime.cluster.shard_channels import ShardChannels
from dboost.training.protocol.partition import SCORED, TRAIN

# Each phase lists the names of its requests. Spooling has none, and validation has those for other datasets.
# A request that is not listed belongs to "other", so that faults reach a new one too.
PHASES = {
    "spooling": "",
    "filtering": "CountPassing",
    "summary": "Summarise",
    "binning": "SortRows UseSortedRows WritePages DropSortedRows",
    "start": "BeginFit SumForBaseScore AddBaseScore AddRounds HistogramCapacity",
    "statistics": "AssignFolds SampleRows SampleKeys TallyCategories NameCategories EncodeCategories AddFeatures",
    "calendar": "SampleDatedRows AddParts",
    "sampling": "SetRowsAside DrawSample TakeAllRows",
    "mid-tree": "BuildHistograms",
    "leaves": "CountBuckets SumClipped SumLeaves",
    "end of round": "FinishRound SampleInPlace",
    "rebinning": "SampleHessians BinAgain",
    "validation": "",
    "prediction": "WritePredictions",
    "other": "",
}
_PHASE_OF = {request: phase for phase, requests in PHASES.items() for request in requests.split()}


def _phase_of(request: Any) -> str:
    if getattr(request, "dataset", None) not in (None, TRAIN, SCORED):
        return "validation"
    return _PHASE_OF.get(type(request).__name__, "other")


@dataclass
class Watch:
    phase: str | None = None
    """This is the phase of what the workers are doing now."""
    seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """How long each finished request took, by phase."""
    asked: list[str] = field(default_factory=list)
    """The workers that were called last."""
    used: set[str] = field(default_factory=set)


@contextmanager
def watching(on_call: Callable[[Watch], None] = lambda _: None) -> Iterator[Watch]:
    """Yield a `Watch` that follows the jobs inside the `with` block.

    `on_call` runs on the scheduler's event loop or the reducer's thread, just before workers are called.
    """
    watch = Watch()

    def timed(method: Callable[..., Any], phase_of: Callable[[Any], str]) -> Callable[..., Any]:
        def call(owner: Any, work: Any, *others: Any) -> Any:
            watch.phase = phase = phase_of(work)
            started = time.monotonic()
            try:
                return method(owner, work, *others)
            finally:
                watch.seconds[phase].append(time.monotonic() - started)
                watch.phase = None

        return call

    def noted(method: Callable[..., Any], members_of: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def call(owner: Any, first: Any, *others: Any) -> Any:
            watch.asked = sorted(member.address for member in members_of(owner, first))
            watch.used.update(watch.asked)
            on_call(watch)
            return method(owner, first, *others)

        return call

    receipts = noted(SchedulerService.receipts, lambda service, job: service.jobs[job].membership.members)
    with (
        patch.object(Coordinator, "ask", timed(Coordinator.ask, _phase_of)),
        patch.object(ClusterRunner, "spool", timed(ClusterRunner.spool, lambda _: "spooling")),
        patch.object(Membership, "exchange", noted(Membership.exchange, lambda _, members: members)),
        patch.object(ShardChannels, "ask_each", noted(ShardChannels.ask_each, lambda _, members: members)),
        patch.object(ShardChannels, "relay", noted(ShardChannels.relay, lambda _, members: members)),
        patch.object(SchedulerService, "receipts", receipts),
    ):
        yield watch
