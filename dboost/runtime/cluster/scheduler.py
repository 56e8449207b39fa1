"""The scheduler's side: each job's reducer, which has a thread of its own so that the event loop stays free."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from dboost.params import RuntimeParams
from dboost.runtime.cluster.channel import give_way_when_woken
from dboost.runtime.cluster.coordinator import Coordinator
from dboost.runtime.cluster.dask_internals import Tasks, peer_at, raise_adaptive_target
from dboost.runtime.cluster.lending import Questions
from dboost.runtime.cluster.lookahead import Lookahead
from dboost.runtime.cluster.membership import Membership
from dboost.runtime.cluster.monitor import Monitor
from dboost.runtime.cluster.spool_files import Receipt
from dboost.runtime.cluster.spool_tracker import SpoolTracker
from dboost.runtime.cluster.transport import Packed, call, serve, unpack, wait_while
from dboost.runtime.cores import core_count
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.training.protocol.resources import JobEndedError, Result
from dboost.training.reducer.reducer import Reducer


class ClusterJob:
    def __init__(self, scheduler: Scheduler, client: str, runtime: RuntimeParams) -> None:
        self.client, self.membership = client, Membership(scheduler, runtime)
        self.spool = SpoolTracker(self.membership, Tasks(scheduler))
        self.questions = Questions()
        self.thread = ThreadPoolExecutor(1, "dboost-reducer", give_way_when_woken)
        self.coordinator = Coordinator(self.membership, asyncio.get_running_loop())
        limits = [
            machine_limit(),
            runtime.memory_limit,
            *(worker.memory_limit for worker in scheduler.running),
        ]
        threads = runtime.n_threads or core_count()
        self.reducer = Reducer(self.coordinator, reducer_memory(min(filter(None, limits))), threads)
        self.lookahead: Lookahead | None = None
        self._min_workers, self._calls = runtime.min_workers or 0, 0
        self.monitor = Monitor(scheduler, self.membership, self.reducer, self._is_busy)

    def workers_wanted(self, target_seconds: float) -> int:
        return max(self._min_workers, self.monitor.workers_wanted(target_seconds))

    def _is_busy(self) -> bool:
        return bool(self._calls or (self.lookahead and self.lookahead.is_running))

    def stop_looking_ahead(self) -> None:
        if self.lookahead:
            self.lookahead.stop()
        self.lookahead = None

    async def on_thread(self, work: Callable[[], Result]) -> Result:
        self._calls += 1
        try:
            return await asyncio.wrap_future(self.thread.submit(work))
        finally:
            self._calls -= 1


class SchedulerService(SchedulerPlugin):
    """Answers the callers. The first argument of each method is a job's id."""

    name = "dboost"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.jobs: dict[str, ClusterJob] = {}
        serve(scheduler, self)
        raise_adaptive_target(scheduler, self._workers_wanted)

    def _workers_wanted(self, target_seconds: float) -> int:
        """All jobs share all workers, so the job that wants the most decides."""
        return max((job.workers_wanted(target_seconds) for job in self.jobs.values()), default=0)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        for name, job in self.jobs.items():
            if job.client == client:
                job.membership.spawn(self.end(name))

    async def before_close(self) -> None:
        await asyncio.gather(*map(self.end, list(self.jobs)))

    async def open(self, name: str, client: str, runtime: RuntimeParams) -> None:
        """Start a job. A worker that is there already but cannot work for it is an error."""
        job = self.jobs[name] = ClusterJob(self._scheduler, client, runtime)
        await job.membership.wait_for_min_workers()
        await job.membership.wait_for_admissions()
        for error in job.membership.refused.values():
            raise error

    async def open_shards(self, name: str) -> None:
        await self._job(name).membership.open_shards()

    async def receipts(self, name: str, keys: Sequence[str]) -> dict[str, Receipt]:
        return await self._job(name).spool.receipts(keys)

    async def find(self, name: str, key: str, description: str) -> str:
        return await self._job(name).spool.find(key, description)

    async def fetch(self, name: str, address: str, request: Packed) -> Any:
        reply = call(peer_at(self._scheduler, address), "fetch", request)
        return await wait_while(partial(self.is_member, name, address), reply)

    async def borrow(self, name: str, question: Packed) -> Packed:
        return await self._job(name).questions.ask(question)

    async def next_question(self, name: str) -> tuple[int, Packed] | None:
        return await self._job(name).questions.next()

    async def answer(self, name: str, ticket: int, answer: Packed) -> None:
        self._job(name).questions.answer(ticket, answer)

    async def note_unreachable(self, name: str) -> None:
        self._job(name).membership.note_unreachable()

    async def is_member(self, name: str, address: str) -> bool:
        return any(member.address == address for member in self._job(name).membership.members)

    async def job_of(self, member_id: str) -> str:
        """Return the id of a member's job. A worker knows only its own id."""
        for name, job in self.jobs.items():
            if any(member.id == member_id for member in job.membership.members):
                return name
        raise JobEndedError

    async def place(self, name: str, partition: Packed) -> None:
        """The partition may hold a table, so it is unpacked off the event loop."""
        job = self._job(name)
        await job.on_thread(lambda: job.coordinator.place(unpack(partition)))

    async def run(self, name: str, step: Callable[..., Result], args: Any) -> Result:
        job = self._job(name)
        return await job.on_thread(partial(step, job.reducer, *args))

    async def start_stream(self, name: str, step: Callable[..., Iterator[Any]], args: Any) -> None:
        job = self._job(name)
        job.lookahead = Lookahead(job.thread, partial(step, job.reducer, *args))

    async def collect_stream(self, name: str) -> tuple[list[Any], bool]:
        if (lookahead := self._job(name).lookahead) is None:
            raise JobEndedError
        return await lookahead.collect()

    async def stop_stream(self, name: str) -> None:
        self._job(name).stop_looking_ahead()

    async def joins(self, name: str) -> int:
        return self._job(name).coordinator.joins()

    async def rows_read(self, name: str) -> int:
        return await self._job(name).membership.rows_read()

    async def status(self, name: str) -> tuple[dict[str, str], list[str]]:
        """Return each member's address by its id, and the warnings since the last call."""
        membership = self._job(name).membership
        warnings, membership.warnings = membership.warnings, []
        return {member.id: member.address for member in membership.members}, warnings

    async def end(self, name: str) -> list[str]:
        """End a job, and return its last warnings."""
        if (job := self.jobs.pop(name, None)) is None:
            return []
        job.stop_looking_ahead()
        job.monitor.close()
        job.questions.close()
        job.thread.shutdown(wait=False)
        await job.membership.close()
        return job.membership.warnings

    def _job(self, name: str) -> ClusterJob:
        if name not in self.jobs:
            raise JobEndedError
        return self.jobs[name]
