"""The scheduler's side: each job's reducer, on a thread of its own so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from typing import Any, TypeVar, cast

from distributed import Scheduler, SchedulerPlugin

from dboost.errors import ClusterError
from dboost.learning.merging import merge
from dboost.params import Running
from dboost.runtime.cluster import wire
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.training.messages import Request
from dboost.training.reducer import Reducer
from dboost.training.shard import Share

Result = TypeVar("Result")


class ClusterJob:
    def __init__(self, scheduler: Scheduler, name: str, client: str, running: Running) -> None:
        self._scheduler, self.name, self.client = scheduler, name, client
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="dboost-reducer")
        self.workers = {worker.address: worker.nthreads for worker in scheduler.running}
        limits = [worker.memory_limit for worker in scheduler.running]
        limit = min(filter(None, [machine_limit(), running.memory_limit, *limits]))
        self._reducer: Reducer | None = Reducer(self, reducer_memory(limit))

    async def call(self, worker: str, method: str, *args: Any) -> Any:
        return await wire.call(self._scheduler.rpc(worker), method, wire.pack((self.name, *args)))

    async def call_all(self, method: str, *args: Any) -> list[Any]:
        arguments = wire.pack((self.name, *args))
        return await asyncio.gather(
            *(wire.call(self._scheduler.rpc(w), method, arguments) for w in self.workers)
        )

    def ask(self, request: Request[Result]) -> Result:
        replies = asyncio.run_coroutine_threadsafe(self.call_all("answer", request), self._loop).result()
        return cast(Result, reduce(merge, replies))

    async def run(self, step: Callable[..., Result], args: Any, kwargs: Any) -> Result:
        return await self._loop.run_in_executor(self._thread, partial(step, self._reducer, *args, **kwargs))

    async def close(self) -> None:
        alive = [worker for worker in self.workers if worker in self._scheduler.workers]
        await asyncio.gather(*(self.call(worker, "close") for worker in alive), return_exceptions=True)
        self._thread.shutdown(wait=False)
        self._reducer = None


class JobHost:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.jobs: dict[str, ClusterJob] = {}

    async def open(self, name: str, client: str, running: Running) -> dict[str, int]:
        """Returns each worker's threads."""
        job = self.jobs[name] = ClusterJob(self._scheduler, name, client, running)
        if not job.workers:
            raise ClusterError("The cluster has no workers.")
        await job.call_all("open", running)
        return job.workers

    async def place(self, name: str, worker: str, share: Share) -> None:
        await self.jobs[name].call(worker, "place", share)

    async def run(self, name: str, step: Callable[..., Result], args: Any, kwargs: Any) -> Result:
        return await self.jobs[name].run(step, args, kwargs)

    async def rows_read(self, name: str) -> int:
        return sum(await self.jobs[name].call_all("rows_read"))

    async def close(self, name: str) -> None:
        if job := self.jobs.pop(name, None):
            await job.close()


class ReducerPlugin(SchedulerPlugin):
    name = "dboost"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self.host = JobHost(scheduler)
        self._closing: set[asyncio.Task[None]] = set()
        wire.serve(scheduler, self.host)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in [name for name, job in self.host.jobs.items() if job.client == client]:
            self._closing.add(task := asyncio.create_task(self.host.close(name)))
            task.add_done_callback(self._closing.discard)
