"""Every use of Dask that is not public. A new release of Dask should break nothing outside this module."""

import asyncio
import re
import socket
import threading
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import dask.config
from dask.utils import parse_timedelta
from distributed import Scheduler, Status, Worker
from distributed.comm.core import connect as dask_connect
from distributed.comm.tcp import TCP
from distributed.protocol import pickle as dask_pickle
from distributed.protocol.serialize import Serialized, ToPickle, deserialize
from distributed.scheduler import TaskPrefix
from distributed.shuffle._core import id_from_key

Peer = Any
"""A peer is Dask's handle for calls to a scheduler or a worker."""
Connection = Any
"""A connection is one of Dask's comms."""

_ACCEPTED = "accepted"
_BLOCKED = re.compile(r"The \W+(\w+)\W+ handler has been explicitly disallowed")


def add_handler(server: Scheduler | Worker, operation: str, handler: Callable[..., Any]) -> None:
    server.handlers[operation] = handler


def blocked_handler(error: Exception) -> str | None:
    """Return the handler's name, if this is the error of a call that `blocked-handlers` forbids."""
    return match[1] if (match := _BLOCKED.search(str(error))) else None


def raise_adaptive_target(scheduler: Scheduler, workers_wanted: Callable[[float], int]) -> None:
    """Make adaptive clusters aim at no fewer workers than this function wants for their target duration."""
    target_for_tasks = scheduler.adaptive_target

    def adaptive_target(target_duration: Any = None) -> int:
        duration = parse_timedelta(target_duration or dask.config.get("distributed.adaptive.target-duration"))
        return max(target_for_tasks(target_duration), workers_wanted(duration))

    # Some cluster managers call the method, and others its handler.
    vars(scheduler)["adaptive_target"] = scheduler.handlers["adaptive_target"] = adaptive_target


class ProgressBar:
    """A bar in the dashboard's Progress pane. The pane draws counts of tasks, so rounds are counted as tasks."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._counts, self._key = scheduler.task_prefixes, f"dboost-fit-{uuid.uuid4().hex}"

    def show(self, label: str, done: int, total: int) -> None:
        counts = self._counts[self._key] = TaskPrefix(label)
        counts.states.update({"released": done, "waiting": total - done})

    def hide(self) -> None:
        self._counts.pop(self._key, None)


def peer_at(server: Scheduler | Worker, address: str) -> Peer:
    return server.rpc(address)


async def send(peer: Peer, operation: str, **message: Any) -> Any:
    return await getattr(peer, operation)(**message)


async def connect(server: Scheduler | Worker, address: str, operation: str, **message: Any) -> Connection:
    """Open a connection outside Dask's pool, with the server's TLS settings, to a connection handler."""
    connection = await dask_connect(address, **server.connection_args)
    try:
        await connection.write({"op": operation, **message})
        if await connection.read() != _ACCEPTED:
            raise ConnectionRefusedError(address)
    except BaseException:
        connection.abort()
        raise
    return connection


def add_connection_handler(worker: Worker, operation: str, handler: Callable[..., Awaitable[None]]) -> None:
    """Give `handler` each connection that `connect` opens. The dialler must be the first to send on it."""

    async def handle(comm: Connection, **message: Any) -> Status:  # Dask looks for the name `comm`.
        await comm.write(_ACCEPTED)
        # The loop has not run since that write, so it has read nothing that the dialler sends next.
        await handler(comm, **message)
        comm.abort()
        return Status.dont_reply

    add_handler(worker, operation, handle)


def detach_socket(connection: Connection) -> socket.socket | None:
    """Take an idle TCP or TLS connection off the event loop, and return its socket. Others give None."""
    if not isinstance(connection, TCP):
        return None
    stream: Any = connection.stream
    if stream is None or stream.closed():
        return None  # Its first use fails, as that of any broken connection does.
    detached, stream.close_fd = stream.socket, lambda: None
    connection.abort()
    stream.socket = None
    return cast(socket.socket, detached)


async def write(connection: Connection, value: Any) -> None:
    await connection.write({"value": wrap(value)})


async def read(connection: Connection) -> Any:
    return unwrap((await connection.read())["value"])


def wrap(value: Any) -> Any:
    """Make Dask send the value as one pickle, without copying its arrays."""
    return ToPickle(value)


def unwrap(value: Any) -> Any:
    """Undo the wrappers that remain when a message passes between a scheduler and a worker, or within a process."""
    if isinstance(value, Serialized):
        return deserialize(value.header, value.frames)
    return getattr(value, "data", value)


async def run_on(worker: Peer, function: Callable[..., Any]) -> Any:
    """Do what `Client.run` does, but from the scheduler and for one worker."""
    reply = await send(worker, "run", function=dask_pickle.dumps(function))
    if reply["status"] != "OK":
        raise RuntimeError(reply["exception_text"])
    return unwrap(reply["result"])


async def add_plugin(worker: Worker, plugin: Any) -> None:
    """Give one worker a plugin. `Client.register_plugin` would also require it of every worker that joins later."""
    if plugin.name not in worker.plugins:
        await worker.plugin_add(plugin, plugin.name)


def threads_and_memory(worker: Worker) -> tuple[int, int | None]:
    return worker.state.nthreads, worker.memory_manager.memory_limit


def disconnect(worker: Worker, address: str) -> None:
    """Make the worker's calls to this address fail, including Dask's own transfers of task results."""
    worker.rpc.remove(address)


@contextmanager
def hidden_from_profiler(worker: Worker) -> Iterator[None]:
    """Keep Dask from sampling the current task a hundred times a second, which takes 3% of a core."""
    with worker.active_threads_lock:
        key = worker.active_threads.pop(thread := threading.get_ident())
    yield
    with worker.active_threads_lock:
        worker.active_threads[thread] = key


class Tasks:
    """Reads and steers the scheduler's tasks for one job. It runs on the scheduler's event loop."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._moves = Counter[Any]()

    def holders(self, key: str) -> list[str]:
        """Return the addresses of the workers that have the task's result."""
        task = self._scheduler.tasks.get(key)
        return [worker.address for worker in (task and task.who_has) or ()]

    def failure(self, key: str) -> str | None:
        """Say why the task will never have a result again, or return None if it may have one."""
        task = self._scheduler.tasks.get(key)
        if task is None or not task.who_wants:
            return "its job has ended, or its input is lost"
        if task.state == "erred":
            return (task.exception_blame or task).exception_text or "its workers died"
        return None

    def rerun(self, keys: Iterable[Any]) -> None:
        """Discard the tasks' results or cancel their runs, so that Dask schedules them again."""
        stimulus = _new_stimulus()
        self._scheduler.transitions(dict.fromkeys(keys, "released"), stimulus)
        self._scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=stimulus)

    def prefer(self, keys: Iterable[str], addresses: Collection[str]) -> None:
        """Have Dask run the tasks on these workers, unless none of them is running."""
        for task in filter(None, map(self._scheduler.tasks.get, keys)):
            task.worker_restrictions, task.loose_restrictions = set(addresses), True

    async def move_off(self, address: str, keys: Iterable[str], timeouts: float) -> None:
        """Move these tasks and their inputs off a worker that has been silent for so many timeouts."""
        if (worker := self._scheduler.workers.get(address)) is None:
            return
        needed, shuffles = self._with_inputs(keys), self._scheduler.plugins.get("shuffle")
        if any(id_from_key(task.key) in getattr(shuffles, "active_shuffles", ()) for task in needed):
            # A shuffle is tied to every worker of the cluster, and only starts again when one is removed.
            await self._scheduler.remove_worker(address, stimulus_id=_new_stimulus())
            return
        if worker.status == Status.running:
            self._scheduler.handle_worker_status_change("paused", worker, _new_stimulus())
            self._scheduler.loop.add_callback(self._resume_when_thawed, worker, worker.last_seen)
        # A task that holds the GIL silences its worker too. It gets twice as long after each move, so it finishes.
        own = needed & {*worker.processing, *worker.has_what}
        moved = [x.key for x in own if x.run_spec and timeouts > 2 ** self._moves[x.key]]
        self._moves.update(moved)
        self.rerun(moved)

    def _with_inputs(self, keys: Iterable[str]) -> set[Any]:
        found: set[Any] = set()
        layer = set(filter(None, map(self._scheduler.tasks.get, keys)))
        while layer:
            found |= layer
            layer = {dependency for task in layer for dependency in task.dependencies} - found
        return found

    async def _resume_when_thawed(self, worker: Any, last_seen: float) -> None:
        while worker.status == Status.paused and worker.last_seen == last_seen:
            await asyncio.sleep(0.1)
        if worker.status == Status.paused:
            self._scheduler.handle_worker_status_change("running", worker, _new_stimulus())


def _new_stimulus() -> str:
    return f"dboost-{uuid.uuid4().hex}"
