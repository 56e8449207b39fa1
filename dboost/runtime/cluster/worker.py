"""A worker's side: the shard of each job, one workspace for all of them, and the spool files."""

import asyncio
import copy
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker, secede

from dboost.learning.merging import merge
from dboost.params import RuntimeParams
from dboost.runtime.cluster import dask_internals
from dboost.runtime.cluster.relay import Branch
from dboost.runtime.cluster.spool_files import STORES, Receipt, SpoolStore
from dboost.runtime.cluster.transport import Packed, PeerGoneError, call, pack, serve, unpack
from dboost.runtime.memory import machine_limit
from dboost.runtime.workspace import JobResources, Workspace
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Request
from dboost.training.protocol.resources import JobEndedError, Result
from dboost.training.worker.shard import Shard


@dataclass(frozen=True)
class _HostedShard:
    resources: JobResources
    shard: Shard
    ended: threading.Event = field(default_factory=threading.Event)
    relayed: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    """The shard keeps its own reply to the last relayed step, in case it is asked for again."""

    def end(self) -> None:
        self.resources.end()
        self.ended.set()


class WorkerService(WorkerPlugin):
    """Answers the scheduler's calls. Requests of all jobs take turns on one thread, and none waits for another."""

    name = "dboost"

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="dboost-shards")
        self._workspace: Workspace | None = None
        self._closed: deque[str] = deque(maxlen=64)  # After a freeze, a close can overtake its open.
        self.shards: dict[str, _HostedShard] = {}
        self.spooled = STORES[worker.id] = SpoolStore(worker)
        serve(worker, self)

    async def open(self, member_id: str, runtime: RuntimeParams) -> list[str]:
        """Make an empty shard, and return warnings for the user."""
        return await self._on_thread(self._open, member_id, runtime)

    async def answer(self, member_id: str, request: Request[Result]) -> Result | None:
        return await self._on_thread(request.answer, self._hosted(member_id).shard)

    async def relay(self, member_id: str, step: int, request: Packed, followers: Sequence[Branch]) -> Any:
        """Answer for this worker and its followers. However often a step is asked, it is worked on once."""
        relayed = self._hosted(member_id).relayed
        if any(step < later for later in relayed):
            raise PeerGoneError("The step is over.")
        if step not in relayed:
            relayed.clear()
            relayed[step] = asyncio.ensure_future(self.answer(member_id, unpack(request)))
        calls = [
            call(
                dask_internals.peer_at(self._worker, x.address),
                "relay",
                pack((step, request, x.followers)),
                x.member_id,
            )
            for x in followers
        ]
        own, *others = await asyncio.gather(asyncio.shield(relayed[step]), *calls)
        # Merging changes its first argument, and the replies that are kept must stay as they are.
        return await asyncio.to_thread(lambda: reduce(merge, others, copy.deepcopy(own))) if others else own

    async def add_rows(
        self,
        member_id: str,
        partitions: Sequence[Partition],
        journal: Sequence[Request[Any]],
        request: Request[Result],
    ) -> Result | None:
        return await self._on_thread(self._hosted(member_id).shard.add_rows, partitions, journal, request)

    async def remove_rows(self, member_id: str, excess: Mapping[str, int]) -> dict[str, list[range]]:
        return await self._on_thread(self._hosted(member_id).shard.remove_rows, excess)

    async def rows_read(self, member_id: str) -> int:
        return self._hosted(member_id).resources.rows_read

    async def close(self, member_id: str) -> None:
        self._closed.append(member_id)
        if member_id in self.shards:
            self.shards[member_id].end()
        await self._on_thread(self._close, member_id)

    async def receipts(self, member_id: str, keys: Sequence[str]) -> dict[str, Receipt]:
        return {key: self.spooled.files[key][1] for key in keys if key in self.spooled.files}

    async def fetch(self, *request: Any) -> Any:
        return await asyncio.to_thread(self.spooled.serialised_block, *request)

    async def disconnect(self, member_id: str, address: str) -> None:
        dask_internals.disconnect(self._worker, address)

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if finish in ("released", "forgotten"):
            self.spooled.files.pop(key, None)

    def teardown(self, worker: Worker) -> None:
        STORES.pop(self._worker.id, None)
        self.spooled.files.clear()
        for member_id, hosted in list(self.shards.items()):
            hosted.end()
            self._thread.submit(self._close, member_id)
        self._thread.shutdown(wait=False)

    def _hosted(self, member_id: str) -> _HostedShard:
        """Find a shard. A worker that closes drops its shards while the scheduler may still be calling."""
        if (hosted := self.shards.get(member_id)) is None:
            raise JobEndedError
        return hosted

    async def _on_thread(self, function: Callable[..., Result], *args: Any) -> Result:
        try:
            turn = self._thread.submit(function, *args)
        except RuntimeError:
            raise PeerGoneError("The worker is closing.") from None
        return await asyncio.wrap_future(turn)

    def _open(self, member_id: str, runtime: RuntimeParams) -> list[str]:
        if member_id in self._closed:
            return []
        if self._workspace is None:
            threads, limit = dask_internals.threads_and_memory(self._worker)
            self._workspace = Workspace(threads, limit or machine_limit(), self._worker.local_directory)
        resources = JobResources(self._workspace, runtime)
        self.shards[member_id] = _HostedShard(resources, Shard(resources))
        return resources.warnings

    def _close(self, member_id: str) -> None:
        if (hosted := self.shards.pop(member_id, None)) is not None:
            hosted.end()
            hosted.shard.close()
            hosted.resources.release_buffers()
        if self._workspace is not None and not self.shards:
            self._workspace.close()
            self._workspace = None


async def install(worker: Worker) -> None:
    await dask_internals.add_plugin(worker, WorkerService())


def stay_busy(member_id: str | None) -> None:
    """Run as a task for as long as the member has its shard, without taking one of the worker's threads."""
    plugin: Any = get_worker().plugins.get(WorkerService.name)
    if hosted := plugin and plugin.shards.get(member_id):
        secede()
        with dask_internals.hidden_from_profiler(get_worker()):
            hosted.ended.wait()
