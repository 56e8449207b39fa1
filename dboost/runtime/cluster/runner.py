"""The caller's side of a job on a cluster."""

import logging
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from distributed import Client, Future
from distributed.client import ClosedClientError

from dboost.errors import ClusterError
from dboost.params import RuntimeParams
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.installing import check_scheduler
from dboost.runtime.cluster.scheduler import ReducerPlugin
from dboost.runtime.cluster.worker import stay_busy
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Request
from dboost.training.reducer.reducer import Reducer

logger = logging.getLogger("dboost")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NEWS_SECONDS = 0.2


class ClusterRunner:
    def __init__(self, client: Client, runtime: RuntimeParams) -> None:
        self._client, self._job = client, uuid.uuid4().hex
        self._ended = threading.Event()
        self._tasks: dict[str | None, Future[None]] = {}
        self._told: set[str] = set()
        self._follower = threading.Thread(target=self._follow, name="dboost-news", daemon=True)
        check_scheduler(client)
        client.register_plugin(ReducerPlugin())
        try:
            self._call("open", client.id, replace(runtime, storage_options=None))
        except BaseException:
            with suppress(ClusterError):
                self._call("close")
            raise
        self._follower.start()

    def place(self, share: Partition) -> None:
        self._call("place", wire.pack(share))

    def ask(self, request: Request[Result]) -> Result:
        return self.run(Reducer.ask, request)

    def run(
        self,
        step: Callable[Concatenate[Reducer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return cast(Result, self._call("run", step, args, kwargs))

    def rows_read(self) -> int:
        return int(self._call("rows_read"))

    def close(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            with suppress(ClusterError):  # The job went with the scheduler.
                self._tell(self._call("close"))
            if self._follower is not threading.current_thread():
                self._follower.join()

    def _call(self, method: str, *args: Any) -> Any:
        arguments = wire.pack((self._job, *args))
        try:
            return self._client.sync(
                wire.call_while, self._is_connected, self._client.scheduler, method, arguments
            )
        except wire.PeerGoneError:
            raise ClusterError("The connection to the scheduler was lost.") from None
        except (RuntimeError, CancelledError):
            if self._is_connected():
                raise
            raise ClusterError("The client has closed, or lost its scheduler.") from None

    def _is_connected(self) -> bool:
        return bool(self._client.status == "running")

    def _follow(self) -> None:
        with suppress(ClusterError, ClosedClientError):
            while not self._ended.wait(_NEWS_SECONDS):
                members, notices = self._call("news")
                self._tell(notices)
                self._keep_busy(members or {None: None})
        self._keep_busy({})

    def _tell(self, notices: Iterable[str]) -> None:
        for notice in notices:
            if notice not in self._told:
                self._told.add(notice)
                logger.warning("%s", notice)

    def _keep_busy(self, members: Mapping[Any, str | None]) -> None:
        """Dask takes plugin work for idleness, so each member holds a task. With none, one asks for a worker."""
        for ticket in [
            ticket for ticket, task in self._tasks.items() if ticket not in members or task.done()
        ]:
            self._tasks.pop(ticket).release()
        for ticket in members.keys() - self._tasks.keys():
            key = f"dboost-{uuid.uuid4().hex}"
            self._tasks[ticket] = self._client.submit(
                stay_busy, ticket, key=key, workers=members[ticket], priority=10**6
            )
