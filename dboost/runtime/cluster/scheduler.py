"""The scheduler's side: each job's reducer, on a thread of its own so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from dask.system import cpu_count
from distributed import Scheduler, SchedulerPlugin

from dboost.params import RuntimeParams
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.coordinator import Coordinator
from dboost.runtime.cluster.membership import Membership
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.training.protocol.resources import JobEndedError
from dboost.training.reducer.reducer import Reducer

Result = TypeVar("Result")


class ClusterJob:
    def __init__(self, scheduler: Scheduler, client: str, runtime: RuntimeParams) -> None:
        self.client, self.membership = client, Membership(scheduler, runtime)
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="dboost-reducer")
        self.coordinator = Coordinator(self.membership, asyncio.get_running_loop())
        limits = [
            machine_limit(),
            runtime.memory_limit,
            *(worker.memory_limit for worker in scheduler.running),
        ]
        threads = runtime.n_threads or cpu_count()
        self.reducer = Reducer(self.coordinator, reducer_memory(min(filter(None, limits))), threads)

    async def in_turn(self, work: Callable[[], Result]) -> Result:
        return await asyncio.wrap_future(self.thread.submit(work))


class JobHost:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.jobs: dict[str, ClusterJob] = {}

    async def open(self, name: str, client: str, runtime: RuntimeParams) -> None:
        self.jobs[name] = ClusterJob(self._scheduler, client, runtime)
        await self.jobs[name].membership.assemble()

    async def place(self, name: str, share: wire.Parcel) -> None:
        """The share may hold a table, so it is unpacked off the event loop."""
        job = self._job(name)
        await job.in_turn(lambda: job.coordinator.place(wire.unpack(share)))

    async def run(self, name: str, step: Callable[..., Result], args: Any, kwargs: Any) -> Result:
        job = self._job(name)
        return await job.in_turn(partial(step, job.reducer, *args, **kwargs))

    async def rows_read(self, name: str) -> int:
        return await self._job(name).membership.rows_read()

    async def news(self, name: str) -> tuple[dict[str, str], list[str]]:
        """Each member's address by its ticket, and the notices since the last call."""
        membership = self._job(name).membership
        notices, membership.notices = membership.notices, []
        return {member.ticket: member.address for member in membership.members}, notices

    async def close(self, name: str) -> list[str]:
        """Returns the last notices."""
        if (job := self.jobs.pop(name, None)) is None:
            return []
        job.thread.shutdown(wait=False)
        await job.membership.close()
        return job.membership.notices

    def _job(self, name: str) -> ClusterJob:
        if name not in self.jobs:
            raise JobEndedError
        return self.jobs[name]


class ReducerPlugin(SchedulerPlugin):
    name = "dboost"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self.host = JobHost(scheduler)
        self._closing: set[asyncio.Task[Any]] = set()
        wire.serve(scheduler, self.host)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name in [name for name, job in self.host.jobs.items() if job.client == client]:
            self._closing.add(task := asyncio.create_task(self.host.close(name)))
            task.add_done_callback(self._closing.discard)

    async def before_close(self) -> None:
        await asyncio.gather(*map(self.host.close, list(self.host.jobs)))
