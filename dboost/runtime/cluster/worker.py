"""A worker's side: the shard of each job, and one workspace for all of them.

A *ticket* names one spell of a worker in one job. A worker that rejoins gets a new one, so a late message for
the old one finds no shard.
"""

import asyncio
import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

from distributed import Worker, WorkerPlugin, get_worker, secede

from dboost.learning.merging import merge
from dboost.params import RuntimeParams
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.relay import Branch
from dboost.runtime.memory import machine_limit
from dboost.runtime.workspace import JobResources, Workspace
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Request
from dboost.training.protocol.resources import JobEndedError
from dboost.training.worker.shard import Shard

Result = TypeVar("Result")


@dataclass(frozen=True)
class _HostedShard:
    resources: JobResources
    shard: Shard
    gone: threading.Event = field(default_factory=threading.Event)
    relayed: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    """The shard's own reply to the last relayed step, in case that must be asked for again."""

    def dismiss(self) -> None:
        self.resources.end()
        self.gone.set()


class ShardHost:
    """Requests of all jobs take turns on one thread. None waits for another, so jobs cannot deadlock."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._turns = ThreadPoolExecutor(1, thread_name_prefix="dboost-shards")
        self._workspace: Workspace | None = None
        self._closed: deque[str] = deque(maxlen=64)  # After a freeze, a close can overtake its open.
        self.guests: dict[str, _HostedShard] = {}

    async def open(self, ticket: str, runtime: RuntimeParams) -> list[str]:
        """Returns warnings for the user."""
        return await self._in_turn(self._open, ticket, runtime)

    async def answer(self, ticket: str, request: Request[Result]) -> Result | None:
        return await self._in_turn(request.answer, self._guest(ticket).shard)

    async def relay(self, ticket: str, step: int, request: wire.Parcel, followers: Sequence[Branch]) -> Any:
        """Answer for this worker and its followers. However often a step is asked, it is worked on once."""
        relayed = self._guest(ticket).relayed
        if any(step < later for later in relayed):
            raise wire.PeerGoneError("The step is over.")
        if step not in relayed:
            relayed.clear()
            relayed[step] = asyncio.ensure_future(self.answer(ticket, wire.unpack(request)))
        calls = [
            wire.call(
                self._worker.rpc(x.address), "relay", wire.pack((step, request, x.followers)), ticket=x.ticket
            )
            for x in followers
        ]
        own, *others = await asyncio.gather(asyncio.shield(relayed[step]), *calls)
        # Merging changes its first argument, and the replies that are kept must stay as they are.
        return await asyncio.to_thread(lambda: reduce(merge, others, copy.deepcopy(own))) if others else own

    async def adopt(
        self,
        ticket: str,
        shares: Sequence[Partition],
        journal: Sequence[Request[Any]],
        request: Request[Result],
    ) -> Result | None:
        return await self._in_turn(self._guest(ticket).shard.adopt, shares, journal, request)

    async def shed(self, ticket: str, excess: Mapping[str, int]) -> dict[str, list[range]]:
        return await self._in_turn(self._guest(ticket).shard.shed, excess)

    async def rows_read(self, ticket: str) -> int:
        return self._guest(ticket).shard.meter.rows

    async def close(self, ticket: str) -> None:
        self._closed.append(ticket)
        if ticket in self.guests:
            self.guests[ticket].dismiss()
        await self._in_turn(self._close, ticket)

    def shut_down(self) -> None:
        for ticket, guest in list(self.guests.items()):
            guest.dismiss()
            self._turns.submit(self._close, ticket)
        self._turns.shutdown(wait=False)

    def _guest(self, ticket: str) -> _HostedShard:
        """A worker that closes drops its shards while the scheduler may still be calling."""
        if (guest := self.guests.get(ticket)) is None:
            raise JobEndedError
        return guest

    async def _in_turn(self, function: Callable[..., Result], *args: Any) -> Result:
        try:
            turn = self._turns.submit(function, *args)
        except RuntimeError:
            raise wire.PeerGoneError("The worker is closing.") from None
        return await asyncio.wrap_future(turn)

    def _open(self, ticket: str, runtime: RuntimeParams) -> list[str]:
        if ticket in self._closed:
            return []
        if self._workspace is None:
            worker = self._worker
            limit = worker.memory_manager.memory_limit or machine_limit()
            self._workspace = Workspace(worker.state.nthreads, limit, worker.local_directory)
        resources = JobResources(self._workspace, runtime)
        self.guests[ticket] = _HostedShard(resources, Shard(resources))
        return resources.warnings

    def _close(self, ticket: str) -> None:
        if (guest := self.guests.pop(ticket, None)) is not None:
            guest.dismiss()
            guest.shard.close()
            guest.resources.release_buffers()
        if self._workspace is not None and not self.guests:
            self._workspace.close()
            self._workspace = None


class ShardPlugin(WorkerPlugin):
    name = "dboost"

    def setup(self, worker: Worker) -> None:
        self.host = ShardHost(worker)
        wire.serve(worker, self.host)

    def teardown(self, worker: Worker) -> None:
        self.host.shut_down()


def stay_busy(ticket: str | None) -> None:
    """A task that lasts as long as the ticket, and takes no thread from the worker."""
    worker, thread = get_worker(), threading.get_ident()
    plugin: Any = worker.plugins.get(ShardPlugin.name)
    if guest := plugin and plugin.host.guests.get(ticket):
        secede()
        # Dask's profiler would sample this thread a hundred times a second, for 3% of a core.
        with worker.active_threads_lock:
            key = worker.active_threads.pop(thread)
        guest.gone.wait()
        with worker.active_threads_lock:
            worker.active_threads[thread] = key
