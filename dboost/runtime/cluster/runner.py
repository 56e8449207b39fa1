"""The caller's side of a job on a cluster."""

import asyncio
import logging
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import cycle
from typing import Any, cast

from dask.delayed import delayed
from distributed import Client, Future, KilledWorker, rejoin, secede
from distributed.client import ClosedClientError

from dboost.errors import ClusterError
from dboost.params import RuntimeParams
from dboost.runtime.cluster import lending, transport
from dboost.runtime.cluster.scheduler import SchedulerService
from dboost.runtime.cluster.spool_files import CLIENTS, RemoteFile, spool_task
from dboost.runtime.cluster.transport import PeerGoneError, pack, wait_while
from dboost.runtime.cluster.versions import check_scheduler
from dboost.runtime.cluster.worker import stay_busy
from dboost.runtime.spooling.streams import Spooled, Stream
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Request
from dboost.training.protocol.resources import Result
from dboost.training.protocol.source import Source
from dboost.training.reducer.reducer import Reducer

logger = logging.getLogger("dboost")

_STATUS_SECONDS = 0.2
_LENDING_THREADS = 4  # While some wait for the network, others copy the next batches.


class ClusterRunner:
    """Spools data on the workers, and after `open_shards` also carries requests to them."""

    def __init__(self, client: Client, runtime: RuntimeParams) -> None:
        self._client, self._job = client, uuid.uuid4().hex
        self._folders, self._ended = runtime.cache_dir or [None], threading.Event()
        self._tasks: dict[str | None, Future[None]] = {}
        self._logged: set[str] = set()
        self._follower = threading.Thread(target=self._follow, name="dboost-status", daemon=True)
        self._lent: list[Source] = []
        self._lenders: list[threading.Thread] = []
        check_scheduler(client)
        client.register_plugin(SchedulerService())
        try:
            self._call("open", client.id, replace(runtime, storage_options=None))
        except BaseException:
            self.close()
            raise
        CLIENTS[self._job] = client

    def spool(self, streams: Sequence[Stream], cleanup: ExitStack) -> list[Spooled]:
        write, owner = delayed(spool_task(), name="dboost-spool", pure=False), uuid.uuid4().hex
        tasks = [
            write(pack((stream.produce, folder, owner)), stream.argument)
            for stream, folder in zip(streams, cycle(self._folders))
        ]
        futures = self._client.compute(tasks)
        for future in futures:
            cleanup.callback(future.release)  # A file lasts as long as its future.
        return [
            Spooled(x.description, x.rows, RemoteFile(stream.name, key, self._job, x.rows, x.checksum))
            for stream, (key, x) in zip(streams, self._await_receipts(futures), strict=True)
        ]

    def lend(self, source: Source) -> Source:
        """Return a source through which workers read one that stays in this process, until the job ends."""
        self._lent.append(source)
        while len(self._lenders) < _LENDING_THREADS:
            thread = threading.Thread(target=self._answer_questions, name="dboost-lender", daemon=True)
            thread.start()
            self._lenders.append(thread)
        return lending.lend(source, uuid.uuid4().hex, self._job)

    def open_shards(self) -> None:
        self._call("open_shards")
        self._follower.start()

    def place(self, partition: Partition) -> None:
        self._call("place", pack(partition))

    def ask(self, request: Request[Result]) -> Result:
        return cast(Result, self.run(Reducer.ask, request))

    def joins(self) -> int:
        return int(self._call("joins"))

    def run(self, step: Callable[..., Result], *args: Any) -> Result:
        return cast(Result, self._call("run", step, args))

    def stream(
        self, step: Callable[..., Generator[Result, None, None]], *args: Any
    ) -> Generator[Result, None, None]:
        is_done = False
        try:
            self._call("start_stream", step, args)
            while not is_done:
                results, is_done = self._call("collect_stream")
                yield from results
        finally:
            if not is_done:
                with suppress(ClusterError, ClosedClientError):
                    self._call("stop_stream")

    def rows_read(self) -> int:
        return int(self._call("rows_read"))

    def close(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            CLIENTS.pop(self._job, None)
            with suppress(ClusterError):  # The job went with the scheduler.
                self._log(self._call("end"))
            for thread in (self._follower, *self._lenders):
                if thread.is_alive() and thread is not threading.current_thread():
                    thread.join()
            self._lent.clear()

    def _answer_questions(self) -> None:
        with suppress(ClusterError, ClosedClientError):
            try:
                while asked := self._call("next_question"):
                    ticket, question = asked
                    self._call("answer", ticket, lending.answer_to(question))
            finally:
                if not self._ended.is_set():
                    self._call("end")  # A worker would wait for ever for an answer that was lost.

    def _await_receipts(self, futures: Sequence[Any]) -> list[tuple[str, Any]]:
        keys = [future.key for future in futures]
        with ExitStack() as stack:
            # A caller inside a task gives up its thread, which the spooling may need. Elsewhere `secede` fails.
            with suppress(ValueError, AttributeError, KeyError):
                secede()
                stack.callback(rejoin)
            while keys and not (receipts := self._call("receipts", keys)):
                self._log(self._call("status")[1])
                try:
                    self._client.gather([x for x in futures if x.status in ("error", "cancelled")])
                except KilledWorker as error:
                    raise ClusterError(
                        f"Workers die while computing {error.task}. Smaller partitions need less memory."
                    ) from None
        return [(key, receipts[key]) for key in keys]

    def _call(self, method: str, *args: Any) -> Any:
        arguments = pack(args)

        async def call() -> Any:
            if not self._is_connected():
                raise PeerGoneError
            reply = transport.call(self._client.scheduler, method, arguments, self._job)
            return await wait_while(self._is_connected, reply)

        try:
            # `Client.sync` logs a traceback if an interrupt comes before the call has started.
            loop: Any = self._client.loop
            if loop is None or loop.asyncio_loop.is_closed():
                raise CancelledError
            calling = asyncio.run_coroutine_threadsafe(call(), loop.asyncio_loop)
            try:
                return calling.result()
            finally:
                calling.cancel()
        except PeerGoneError:
            raise ClusterError("The connection to the scheduler was lost.") from None
        except (RuntimeError, CancelledError):
            if self._is_connected():
                raise
            raise ClusterError("The client has closed, or lost its scheduler.") from None

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")

    def _follow(self) -> None:
        with suppress(ClusterError, ClosedClientError):
            while not self._ended.wait(_STATUS_SECONDS):
                members, warnings = self._call("status")
                self._log(warnings)
                self._keep_busy(members or {None: None})
        self._keep_busy({})

    def _log(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._logged:
                self._logged.add(warning)
                logger.warning("%s", warning)

    def _keep_busy(self, members: Mapping[Any, str | None]) -> None:
        """Run a task on each member, or Dask takes it for idle. With no member, one task asks for a worker."""
        for member_id, task in list(self._tasks.items()):
            if member_id not in members or task.done():
                self._tasks.pop(member_id).release()
        for member_id in members.keys() - self._tasks.keys():
            key = f"dboost-{uuid.uuid4().hex}"
            self._tasks[member_id] = self._client.submit(
                stay_busy, member_id, key=key, workers=members[member_id], priority=10**6
            )
