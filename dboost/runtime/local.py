"""Running a job on threads of this process, as one shard."""

import logging
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from dask.system import cpu_count

from dboost.params import Running
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.runtime.workspace import Lease, Workspace
from dboost.training.journal import Journal
from dboost.training.messages import Request, rebuild
from dboost.training.reducer import Reducer
from dboost.training.resources import PageDamagedError
from dboost.training.shard import Shard, Share

logger = logging.getLogger("dboost")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class LocalRunner:
    def __init__(self, running: Running) -> None:
        limit = running.memory_limit or machine_limit()
        self._workspace = Workspace(running.n_threads or cpu_count(), limit)
        lease = Lease(self._workspace, running)
        self._shard, self._journal = Shard(lease), Journal()
        self._reducer = Reducer(self, reducer_memory(limit), lease.threads)
        for warning in lease.warnings:
            logger.warning("%s", warning)

    def ask(self, request: Request[Result]) -> Result:
        try:
            reply = request.answer(self._shard)
        except PageDamagedError as error:
            logger.warning("This process %s. Its rows are rebuilt.", error)
            shares = self._shard.shares
            self._shard.close()
            reply = rebuild(self._shard, shares, self._journal.requests, request)
        self._journal.record(request)
        return cast(Result, reply)

    def place(self, share: Share) -> None:
        self._shard.shares.append(share)

    def run(
        self,
        step: Callable[Concatenate[Reducer, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        return step(self._reducer, *args, **kwargs)

    def rows_read(self) -> int:
        return self._shard.meter.rows

    def close(self) -> None:
        self._workspace.close()
        self._shard.close()
        # Frees the old ones now, not at a collection.
        self._reducer, self._journal = Reducer(self, 0, 1), Journal()
