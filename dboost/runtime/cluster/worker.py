"""A worker's side: the shard of each job, and one workspace for all of them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from distributed import Worker, WorkerPlugin

from dboost.params import Running
from dboost.runtime.cluster import wire
from dboost.runtime.memory import machine_limit
from dboost.runtime.workspace import Lease, Workspace
from dboost.training.messages import Request
from dboost.training.shard import Shard, Share

Result = TypeVar("Result")


class ShardHost:
    """Requests of all jobs take turns on one thread. None waits for another, so jobs cannot deadlock."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._turns = ThreadPoolExecutor(1, thread_name_prefix="dboost-shards")
        self._workspace: Workspace | None = None
        self._leases: dict[str, Lease] = {}
        self._shards: dict[str, Shard] = {}

    async def open(self, job: str, running: Running) -> None:
        await self._in_turn(self._open, job, running)

    async def place(self, job: str, share: Share) -> None:
        self._shards[job].shares.append(share)

    async def answer(self, job: str, request: Request[Result]) -> Result | None:
        return await self._in_turn(request.answer, self._shards[job])

    async def rows_read(self, job: str) -> int:
        return self._shards[job].rows_read

    async def close(self, job: str) -> None:
        if job in self._leases:
            self._leases[job].end()
        await self._in_turn(self._close, job)

    async def shut_down(self) -> None:
        await asyncio.gather(*map(self.close, list(self._leases)))
        self._turns.shutdown(wait=False)

    async def _in_turn(self, function: Callable[..., Result], *args: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._turns, function, *args)

    def _open(self, job: str, running: Running) -> None:
        if self._workspace is None:
            worker = self._worker
            limit = worker.memory_manager.memory_limit or machine_limit()
            self._workspace = Workspace(worker.state.nthreads, limit, worker.local_directory)
        self._leases[job] = Lease(self._workspace, running)
        self._shards[job] = Shard(self._leases[job])

    def _close(self, job: str) -> None:
        if job in self._leases:
            self._shards.pop(job).close()
            self._leases.pop(job).release_buffers()
        if self._workspace is not None and not self._leases:
            self._workspace.close()
            self._workspace = None


class ShardPlugin(WorkerPlugin):
    name = "dboost"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.host = ShardHost(worker)
        wire.serve(worker, self.host)

    async def teardown(self, worker: Worker) -> None:
        await self.host.shut_down()
