"""The scheduler's side of spooling: which worker has a file now."""

import asyncio
import time
import uuid
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from distributed import Scheduler, SchedulerPlugin

from dboost.errors import ClusterError
from dboost.runtime.cluster import wire
from dboost.runtime.spooling.calls import OPERATION, call_worker

_POLL_SECONDS = 0.05
_SECONDS_WITHOUT_WORKERS = 300


class Finder:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def find(self, key: str, name: str) -> str:
        """The address of a worker that has the file. If it is lost, wait while Dask runs its task again."""
        last_running = time.monotonic()
        while True:
            # Readers take turns, or a late one would delete the receipt of a task that is running again.
            async with self._turns.setdefault(key, asyncio.Lock()):
                for address in self._holders(key, name):
                    if await self._has_file(address, key):
                        return address
            if self._scheduler.running:
                last_running = time.monotonic()
            elif time.monotonic() - last_running > _SECONDS_WITHOUT_WORKERS:
                raise ClusterError(f"No worker is running to compute {name} again.")
            await asyncio.sleep(_POLL_SECONDS)

    async def is_member(self, address: str) -> bool:
        return address in self._scheduler.workers

    async def relay(self, address: str, method: str, *arguments: Any) -> Any:
        """Call a worker, also for a client, which may be unable to reach it."""
        return await call_worker(self._scheduler.rpc(address), self.is_member, method, *arguments)

    def _holders(self, key: str, name: str) -> list[str]:
        task = self._scheduler.tasks.get(key)
        if task is None or not task.who_wants:
            raise ClusterError(f"The rows of {name} are gone: their job has ended, or their input is lost.")
        if task.state == "erred":
            reason = (task.exception_blame or task).exception_text or "its workers died"
            raise ClusterError(f"A worker was lost, and computing {name} again failed: {reason}")
        return [worker.address for worker in task.who_has or ()]

    async def _has_file(self, address: str, key: str) -> bool:
        with suppress(wire.PeerGoneError):
            if await self.relay(address, "holds", key):
                return True
            # A retiring worker hands on its receipts but not its files. With no receipt, Dask runs the task again.
            await self._scheduler.delete_worker_data(address, [key], f"dboost-{uuid.uuid4().hex}")
        return False


class FinderPlugin(SchedulerPlugin):
    name = "dboost-spool-finder"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        wire.serve(scheduler, Finder(scheduler), OPERATION)
