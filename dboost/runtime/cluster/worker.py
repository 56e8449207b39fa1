"""A worker's side: the shard of each job, one workspace for all of them, and the spool files."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker, secede

from dboost.params import RuntimeParams
from dboost.runtime.cluster import dask_internals
from dboost.runtime.cluster.channel import Channel, accept_channels
from dboost.runtime.cluster.hosted_shard import HostedShard
from dboost.runtime.cluster.offers import offering
from dboost.runtime.cluster.spool_files import STORES, Receipt, SpoolStore
from dboost.runtime.cluster.transport import PeerGoneError, serve
from dboost.runtime.memory import machine_limit, system_limit
from dboost.runtime.workspace import JobResources, Workspace
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Request
from dboost.training.protocol.resources import JobEndedError, Result


class WorkerService(WorkerPlugin):
    """Answers the scheduler's calls. The requests of all jobs take turns on one thread."""

    name = "dboost"

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="dboost-shards")
        self._turn = threading.Lock()
        self._workspace: Workspace | None = None
        self._closed: deque[str] = deque(maxlen=64)  # After a freeze, a close can overtake its open.
        self.shards: dict[str, HostedShard] = {}
        self.spooled = STORES[worker.id] = SpoolStore(worker)
        serve(worker, self)
        accept_channels(worker, self._on_channel)

    async def open(self, member_id: str, runtime: RuntimeParams) -> list[str]:
        """Make an empty shard, and return warnings for the user."""
        return await self._on_thread(self._open, member_id, runtime)

    async def answer(self, member_id: str, request: Request[Result]) -> Result | None:
        return await self._on_thread(request.answer, self._hosted(member_id).shard)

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

    async def fetch(self, find: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.to_thread(find, self.spooled, *arguments)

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
            self._thread.submit(self._in_turn, self._close, member_id)
        self._thread.shutdown(wait=False)

    def _hosted(self, member_id: str) -> HostedShard:
        """Find a shard. A worker that closes drops its shards while the scheduler may still be calling."""
        if (hosted := self.shards.get(member_id)) is None:
            raise JobEndedError
        return hosted

    async def _on_thread(self, function: Callable[..., Result], *args: Any) -> Result:
        try:
            turn = self._thread.submit(self._in_turn, function, *args)
        except RuntimeError:
            raise PeerGoneError("The worker is closing.") from None
        return await asyncio.wrap_future(turn)

    def _in_turn(self, function: Callable[..., Result], *args: Any) -> Result:
        with self._turn:
            return function(*args)

    def _on_channel(self, member_id: str, channel: Channel) -> None:
        if hosted := self.shards.get(member_id):
            hosted.serve(channel)
        else:
            channel.close()

    def _open(self, member_id: str, runtime: RuntimeParams) -> list[str]:
        if member_id in self._closed:
            return []
        if self._workspace is None:
            threads, limit = dask_internals.threads_and_memory(self._worker)
            limit = min(limit, system_limit()) if limit else machine_limit()
            self._workspace = Workspace(threads, limit, self._worker.local_directory)
        resources = JobResources(self._workspace, runtime)
        resources.offering = partial(offering, self._worker, member_id)
        self.shards[member_id] = HostedShard(self._worker, resources, self._turn)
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
