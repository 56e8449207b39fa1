"""Which workers are in a job, when one counts as lost, and how long the job waits for one.

Training and spooled data both go by this. All of it runs on the scheduler's event loop.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, cast

from distributed import Scheduler, Status

from dboost.errors import ClusterError, DBoostError
from dboost.params import RuntimeParams
from dboost.runtime.cluster import channel, transport
from dboost.runtime.cluster.dask_internals import peer_at
from dboost.runtime.cluster.transport import Packed, PeerGoneError, pack, wait_while
from dboost.runtime.cluster.versions import install_on
from dboost.training.protocol.resources import JobEndedError, PageDamagedError

_TICK_SECONDS = 0.1
_SECONDS_TO_CLOSE = 5
_STAYING = (Status.running, Status.paused)
_UNREACHABLE = (
    "Some workers cannot reach each other, so this job sends everything through the scheduler, which is slower. "
    "Let the workers connect to each other's Dask ports."
)


@dataclass(eq=False)
class Member:
    """A worker in one job. If it rejoins it gets a new id, so a late message for the old one finds no shard."""

    address: str
    threads: int
    last_seen: float
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    ready: bool = False
    lost: bool = False
    silent_ticks: int = 0
    rows_read: int = 0


Call = tuple[str, Packed]
"""A call names a method of the worker's plugin, and holds its arguments."""


class Membership:
    """Admits workers as they come, and drops those that die, retire or freeze."""

    def __init__(self, scheduler: Scheduler, runtime: RuntimeParams) -> None:
        self._scheduler, self._runtime = scheduler, runtime
        self._members: dict[str, Member] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._rows_read_by_the_lost = 0
        self._has_shards = self.closed = False
        self.workers_reach_each_other = True
        self._silent: dict[str, float] = {}
        """This has the last heartbeat of each dropped worker. A new heartbeat lets it rejoin."""
        self.refused: dict[str, DBoostError] = {}
        """This says, by address, why a worker cannot work for the job."""
        self.warnings: list[str] = []
        self.on_drop: Callable[[Member], None] = lambda member: None
        self._review()
        self._watch = self.spawn(self._keep_watch())

    @property
    def members(self) -> list[Member]:
        """These workers can be called now. Any thread may read this."""
        return [member for member in list(self._members.values()) if member.ready]

    @property
    def frozen(self) -> dict[str, float]:
        """This maps each frozen worker's address to how long it has been silent, in units of `worker_timeout`."""
        timeout = self._runtime.worker_timeout
        silences = {address: (time.time() - seen) / timeout for address, seen in self._silent.items()}
        return {address: silence for address, silence in silences.items() if silence > 1}

    async def wait_for_admissions(self) -> None:
        """Wait until each worker that is joining has been admitted, refused or lost."""
        while len(self.members) < len(self._members):
            await asyncio.wait(self._tasks, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)

    async def wait_for_min_workers(self) -> None:
        """Wait up to `worker_wait` for `min_workers`, or until a worker has been refused."""
        needed, seconds = self._runtime.min_workers or 0, self._runtime.worker_wait
        deadline = time.monotonic() + seconds
        while len(self._members) < needed and not self.refused:
            if self.closed:
                raise JobEndedError
            if time.monotonic() >= deadline:
                found = f"{len(self._members)} of the {needed} workers"
                raise ClusterError(f"After {seconds:g} s the cluster has {found} that it needs.")
            await asyncio.sleep(_TICK_SECONDS)

    async def wait_for_one(self, remark: str = "") -> None:
        """Wait up to `worker_wait` for a member. The remark ends the error's message."""
        for _ in range(round(self._runtime.worker_wait / _TICK_SECONDS) + 1):
            if self.closed:
                raise JobEndedError
            if self.members:
                return await self.wait_for_admissions()
            await asyncio.sleep(_TICK_SECONDS)
        reasons = "".join(f" {error}" for error in list(self.refused.values())[:1])
        raise ClusterError(
            f"The cluster has had no usable worker for {self._runtime.worker_wait:g} s.{reasons}{remark}"
        )

    async def open_shards(self) -> None:
        """Give every member a shard from now on. Until then, a worker's memory is free for spooling."""
        self._has_shards = True
        await asyncio.gather(*map(self._open_shard, self.members))
        await self.wait_for_admissions()

    async def exchange(self, calls: Mapping[Member, Sequence[Call]]) -> list[list[Any]]:
        """Make each member's calls in order, and return its replies. They stop short if it is lost."""

        async def call_in_order(member: Member, own: Sequence[Call]) -> list[Any]:
            replies = []
            with suppress(PeerGoneError):
                for method, arguments in own:
                    replies.append(await self.call(member, method, arguments))
            return replies

        return await asyncio.gather(*(call_in_order(member, own) for member, own in calls.items()))

    async def dial(self, member: Member) -> channel.Channel:
        """Open a channel to a member's shard, or raise `PeerGoneError`."""
        dialling = channel.dial(self._scheduler, member.address, member.id)
        return cast(channel.Channel, await self._guard(member, dialling))

    async def drop_for(self, member: Member, error: Exception) -> None:
        """Drop a member whose call failed. If the error is the job's and not the worker's, raise it."""
        if not isinstance(error, PageDamagedError | PeerGoneError | JobEndedError):
            raise error
        self._drop(member, str(error) if isinstance(error, PageDamagedError) else "was lost")

    async def rows_read(self) -> int:
        async def update(member: Member) -> None:
            with suppress(DBoostError):
                member.rows_read = await self.call(member, "rows_read", pack(()))

        if members := self.members:
            await asyncio.wait([self.spawn(update(member)) for member in members], timeout=5 * _TICK_SECONDS)
        return self._rows_read_by_the_lost + sum(member.rows_read for member in self.members)

    def note_unreachable(self) -> None:
        """Record that a worker could not reach another, although the scheduler can reach both."""
        if self.workers_reach_each_other:
            self.workers_reach_each_other = False
            self.warnings.append(_UNREACHABLE)

    async def dismiss_all(self) -> None:
        """Drop every member. Each joins again with an empty shard, unless the job has closed."""
        if closing := [self._drop(member, None) for member in list(self._members.values())]:
            await asyncio.wait(closing, timeout=_SECONDS_TO_CLOSE)

    async def close(self) -> None:
        self.closed = True
        self._watch.cancel()
        await self.dismiss_all()

    async def call(self, member: Member, method: str, arguments: Packed) -> Any:
        """Call one member. This raises `PeerGoneError` if it is lost in any way before it answers."""
        return await self._guard(member, self._send(member, method, arguments))

    def _send(self, member: Member, method: str, arguments: Packed) -> Awaitable[Any]:
        return transport.call(peer_at(self._scheduler, member.address), method, arguments, member.id)

    async def _guard(self, member: Member, call: Awaitable[Any]) -> Any:
        try:
            return await wait_while(lambda: not member.lost, call)
        except Exception as error:
            await self.drop_for(member, error)
        raise PeerGoneError(f"The worker {member.address} was lost.")

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _keep_watch(self) -> None:
        while self._scheduler.status != Status.closed:
            await asyncio.sleep(_TICK_SECONDS)
            self._review()
        self.spawn(self.close())

    def _review(self) -> None:
        """Drop the members that have left or are silent, and admit new workers.

        Silence is counted in ticks, so that a stall of the scheduler itself is not blamed on the workers.
        """
        workers = self._scheduler.workers
        for member in list(self._members.values()):
            state = workers.get(member.address)
            if state is None or state.status not in _STAYING:
                self._drop(member, "has left")
                continue
            member.silent_ticks = member.silent_ticks + 1 if state.last_seen == member.last_seen else 0
            member.last_seen = state.last_seen
            if member.silent_ticks * _TICK_SECONDS > self._runtime.worker_timeout:
                self._drop(member, f"has been silent for {self._runtime.worker_timeout:g} s")
        self._silent = {
            x: seen for x, seen in self._silent.items() if x in workers and workers[x].last_seen == seen
        }
        for address in workers.keys() - {*self._members, *self.refused, *self._silent}:
            if (state := workers[address]).status in _STAYING:
                self._members[address] = Member(address, state.nthreads, state.last_seen)
                self.spawn(self._admit(self._members[address], state.memory_limit))

    async def _admit(self, member: Member, memory_limit: int | None) -> None:
        try:
            await self._guard(member, install_on(peer_at(self._scheduler, member.address), memory_limit))
            if self._has_shards:
                await self._open_shard(member)
            member.ready = True
        except PeerGoneError:
            pass
        except Exception as error:
            refusal = error if isinstance(error, DBoostError) else ClusterError(repr(error))
            self.refused[member.address] = refusal
            self.warnings.append(f"The job goes on without a worker. {error}")
            self._drop(member, None)

    async def _open_shard(self, member: Member) -> None:
        with suppress(PeerGoneError):
            warnings = await self.call(member, "open", pack((self._runtime,)))
            self.warnings += warnings

    def _drop(self, member: Member, reason: str | None) -> asyncio.Task[None]:
        """Drop a member. If a reason is given, it is a warning, and the worker needs a new heartbeat to rejoin."""
        if not member.lost:
            member.lost = True
            del self._members[member.address]
            self.on_drop(member)
            self._rows_read_by_the_lost += member.rows_read
            if reason and (state := self._scheduler.workers.get(member.address)):
                self._silent[member.address] = state.last_seen
            if reason and member.ready:
                self.warnings.append(f"The worker {member.address} {reason}. Its rows are rebuilt.")
        return self.spawn(self._close_shard(member))

    async def _close_shard(self, member: Member) -> None:
        """Keep trying while the worker is in the cluster, since a frozen one must free its shard when it thaws."""

        def is_present() -> bool:
            return member.address in self._scheduler.workers

        while self._has_shards and is_present() and member.address not in self.refused:
            try:
                await wait_while(is_present, self._send(member, "close", pack(())))
                return
            except PeerGoneError:
                await asyncio.sleep(_TICK_SECONDS)
            except ClusterError:  # The worker never got the plugin, so it has no shard.
                return
