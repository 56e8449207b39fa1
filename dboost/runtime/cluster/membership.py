"""Which workers are in a job. All of this runs on the scheduler's event loop."""

import asyncio
import uuid
from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, Status

from dboost.errors import ClusterError, DBoostError
from dboost.params import RuntimeParams
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.installing import install_on
from dboost.training.protocol.resources import JobEndedError, PageDamagedError

_TICK_SECONDS = 0.1
_SECONDS_TO_CLOSE = 5
_STAYING = (Status.running, Status.paused)


@dataclass(eq=False)
class Member:
    address: str
    threads: int
    last_seen: float
    ticket: str = field(default_factory=lambda: uuid.uuid4().hex)
    ready: bool = False
    lost: bool = False
    silent_ticks: int = 0
    rows_read: int = 0
    calls: set[asyncio.Future[Any]] = field(default_factory=set)


Call = tuple[str, wire.Parcel]


class Membership:
    """Admits workers as they come, and drops those that die, retire or freeze. `notices` are for the user."""

    def __init__(self, scheduler: Scheduler, runtime: RuntimeParams) -> None:
        self._scheduler, self._runtime = scheduler, runtime
        self._members: dict[str, Member] = {}
        self._shunned: dict[str, float] = {}
        self._refusals: dict[str, DBoostError] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._rows_read_by_the_lost = 0
        self._closed = False
        self.notices: list[str] = []
        self._review()
        self._watch = self._spawn(self._keep_watch())

    @property
    def members(self) -> list[Member]:
        """Any thread may ask."""
        return [member for member in list(self._members.values()) if member.ready]

    async def assemble(self) -> None:
        """Wait for the workers that are there at the start. One that cannot work is an error."""
        while len(self.members) < len(self._members):
            await asyncio.wait(self._tasks, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for error in self._refusals.values():
            raise error

    async def wait_for_one(self, remark: str) -> None:
        for _ in range(round(self._runtime.worker_wait / _TICK_SECONDS) + 1):
            if self._closed:
                raise JobEndedError
            if self.members:
                return await self._assemble_quietly()
            await asyncio.sleep(_TICK_SECONDS)
        reasons = "".join(f" {error}" for error in list(self._refusals.values())[:1])
        raise ClusterError(
            f"The cluster has had no usable worker for {self._runtime.worker_wait:g} s.{reasons}{remark}"
        )

    async def _assemble_quietly(self) -> None:
        with suppress(DBoostError):
            await self.assemble()

    async def exchange(self, calls: Mapping[Member, Sequence[Call]]) -> list[list[Any]]:
        """Make each member's calls in order. Its list of replies stops short if it is lost."""

        async def converse(member: Member, own: Sequence[Call]) -> list[Any]:
            replies = []
            with suppress(wire.PeerGoneError):
                for method, arguments in own:
                    replies.append(await self._call(member, method, arguments))
            return replies

        return await asyncio.gather(*(converse(member, own) for member, own in calls.items()))

    async def relay(self, members: Sequence[Member], calls: Mapping[Member, Call]) -> list[Any] | None:
        """Call the leaders of `members`. None if anything goes wrong with any of them, whoever is at fault."""
        peers = {leader: self._scheduler.rpc(leader.address) for leader in calls}
        replies = [
            asyncio.ensure_future(wire.call(peers[x], *call, ticket=x.ticket)) for x, call in calls.items()
        ]
        try:
            while not any(member.lost for member in members):
                done, waiting = await asyncio.wait(
                    replies, timeout=_TICK_SECONDS, return_when=asyncio.FIRST_EXCEPTION
                )
                if any([reply.exception() for reply in done]):  # noqa: C419  # Each exception is retrieved.
                    break
                if not waiting:
                    return [reply.result() for reply in replies]
            return None
        finally:
            for reply in replies:
                reply.cancel()

    async def rows_read(self) -> int:
        async def update(member: Member) -> None:
            with suppress(DBoostError):
                member.rows_read = await self._call(member, "rows_read", wire.pack(()))

        if members := self.members:
            await asyncio.wait([self._spawn(update(member)) for member in members], timeout=5 * _TICK_SECONDS)
        return self._rows_read_by_the_lost + sum(member.rows_read for member in self.members)

    async def dismiss_all(self) -> None:
        """They may join again, with nothing."""
        if farewells := [self._drop(member, None) for member in list(self._members.values())]:
            await asyncio.wait(farewells, timeout=_SECONDS_TO_CLOSE)

    async def close(self) -> None:
        self._closed = True
        self._watch.cancel()
        await self.dismiss_all()

    async def _call(self, member: Member, method: str, arguments: wire.Parcel) -> Any:
        peer = self._scheduler.rpc(member.address)
        return await self._guard(member, wire.call(peer, method, arguments, ticket=member.ticket))

    async def _guard(self, member: Member, call: Awaitable[Any]) -> Any:
        """Raises `PeerGoneError` as soon as the member is lost, in whatever way."""
        member.calls.add(future := asyncio.ensure_future(call))
        if member.lost:
            future.cancel()
        try:
            return await future
        except asyncio.CancelledError:
            if not member.lost:
                raise
        except PageDamagedError as error:
            self._drop(member, str(error))
        except (wire.PeerGoneError, JobEndedError):
            self._drop(member, "was lost")
        finally:
            member.calls.discard(future)
        raise wire.PeerGoneError(f"The worker {member.address} was lost.")

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _keep_watch(self) -> None:
        while self._scheduler.status != Status.closed:
            await asyncio.sleep(_TICK_SECONDS)
            self._review()
        self._spawn(self.close())

    def _review(self) -> None:
        """Silence is counted in ticks, so that a stall of the scheduler itself is not blamed on the workers."""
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
        for address in workers.keys() - self._members.keys() - self._refusals.keys():
            state = workers[address]
            if state.status in _STAYING and state.last_seen != self._shunned.get(address):
                self._members[address] = Member(address, state.nthreads, state.last_seen)
                self._spawn(self._admit(self._members[address]))

    async def _admit(self, member: Member) -> None:
        try:
            await self._guard(member, install_on(self._scheduler.rpc(member.address)))
            self.notices += await self._call(member, "open", wire.pack((self._runtime,)))
            member.ready = True
        except wire.PeerGoneError:
            pass
        except Exception as error:
            self._refusals[member.address] = (
                error if isinstance(error, DBoostError) else ClusterError(repr(error))
            )
            self.notices.append(f"The job goes on without a worker. {error}")
            self._drop(member, None)

    def _drop(self, member: Member, reason: str | None) -> asyncio.Task[None]:
        """With a reason, the worker must show a new sign of life before it can join again."""
        if not member.lost:
            member.lost = True
            del self._members[member.address]
            self._rows_read_by_the_lost += member.rows_read
            for call in member.calls:
                call.cancel()
            if reason and (state := self._scheduler.workers.get(member.address)):
                self._shunned[member.address] = state.last_seen
            if reason and member.ready:
                self.notices.append(f"The worker {member.address} {reason}. Its rows are rebuilt.")
        return self._spawn(self._bid_farewell(member))

    async def _bid_farewell(self, member: Member) -> None:
        """A frozen worker may thaw at any time, and must then free what it holds."""
        while member.address in self._scheduler.workers and member.address not in self._refusals:
            peer = self._scheduler.rpc(member.address)
            call = asyncio.ensure_future(wire.call(peer, "close", wire.pack(()), ticket=member.ticket))
            while not call.done() and member.address in self._scheduler.workers:
                await asyncio.wait([call], timeout=_TICK_SECONDS)
            if call.cancel() or not isinstance(call.exception(), wire.PeerGoneError):
                return
            await asyncio.sleep(_TICK_SECONDS)
