"""Following a job's fits from the scheduler's event loop, for the dashboard and for adaptive scaling.

It only looks at the reducer's latest round now and then, so no round waits for it.
"""

import asyncio
import time
from collections.abc import Callable

from distributed import Scheduler

from dboost.runtime.cluster.dask_internals import ProgressBar
from dboost.runtime.cluster.demand import Demand
from dboost.runtime.cluster.membership import Membership
from dboost.training.driver.loop import describe
from dboost.training.protocol.partition import TRAIN
from dboost.training.reducer.reducer import FitProgress, Reducer

_TOPIC = "dboost"
_LOOK_SECONDS = 0.5
_SECONDS_BETWEEN_ROUNDS = 5.0  # The caller's callbacks may take this long before the fit counts as over.


class Monitor:
    def __init__(
        self, scheduler: Scheduler, membership: Membership, reducer: Reducer, is_busy: Callable[[], bool]
    ) -> None:
        self._scheduler, self._membership = scheduler, membership
        self._reducer, self._is_busy = reducer, is_busy
        self._bar = ProgressBar(scheduler)
        self._shown: FitProgress | None = None
        self._demand: Demand | None = None
        self._watch = asyncio.create_task(self._keep_watch())

    def workers_wanted(self, target_seconds: float) -> int:
        return self._demand.workers(target_seconds) if self._demand else 0

    def close(self) -> None:
        self._watch.cancel()
        self._clear()
        # These are part of a reference cycle, which would keep the histograms until garbage is collected.
        del self._reducer, self._is_busy

    async def _keep_watch(self) -> None:
        while not self._membership.closed:
            await asyncio.sleep(_LOOK_SECONDS)
            progress = self._reducer.progress
            if progress is None or self._is_over(progress):
                self._clear()
            elif progress is not self._shown:
                self._show(progress)

    def _is_over(self, progress: FitProgress) -> bool:
        """An idle fit counts as over too, because it may stop early while the job of its prepared data goes on."""
        is_idle = not self._is_busy() and time.monotonic() - progress.time > _SECONDS_BETWEEN_ROUNDS
        return is_idle or progress.done >= progress.total

    def _show(self, progress: FitProgress) -> None:
        workers = len(self._membership.members)
        if self._demand is None or self._shown is None or self._shown.fit is not progress.fit:
            self._demand = Demand(progress, workers)
        self._demand.observe(progress, workers)
        self._shown = progress
        loss, *_ = progress.metrics[TRAIN].values()
        # The bar shows a label's first twelve characters, and all of it under the pointer.
        label = f"loss {loss:<7.4g} dboost: {describe(progress.metrics)}"
        self._bar.show(label, progress.done, progress.total)
        event = {"action": "round", "round": progress.done, "of": progress.total, "metrics": progress.metrics}
        self._scheduler.log_event(_TOPIC, event)

    def _clear(self) -> None:
        self._demand = None
        self._bar.hide()
