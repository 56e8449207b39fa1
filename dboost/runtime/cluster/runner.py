"""The caller's side of a job on a cluster."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from distributed import Client

from dboost.params import Running
from dboost.runtime.cluster import wire
from dboost.runtime.cluster.connecting import check_processes
from dboost.runtime.cluster.scheduler import ReducerPlugin
from dboost.runtime.cluster.worker import ShardPlugin
from dboost.training.reducer import Reducer
from dboost.training.shard import Share

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ClusterRunner:
    def __init__(self, client: Client, running: Running) -> None:
        self._client, self._job = client, uuid.uuid4().hex
        check_processes(client)
        client.register_plugin(ReducerPlugin())
        client.register_plugin(ShardPlugin())
        try:
            self._threads: dict[str, int] = self._call(
                "open", client.id, replace(running, storage_options=None)
            )
        except BaseException:
            self.close()
            raise

    def _call(self, method: str, *args: Any) -> Any:
        return self._client.sync(wire.call, self._client.scheduler, method, wire.pack((self._job, *args)))

    def place(self, share: Share) -> None:
        """Each worker gets a part in proportion to its threads."""
        total = sum(self._threads.values())
        bounds = [
            len(share.span) * threads // total for threads in accumulate(self._threads.values(), initial=0)
        ]
        for worker, (start, stop) in zip(self._threads, pairwise(bounds), strict=True):
            if stop > start:
                self._call("place", worker, share.part(share.span[start:stop]))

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
        with suppress(wire.PeerGoneError):  # The job went with the scheduler.
            self._call("close")
