"""Running a job on threads of this process, as one shard."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from dask.system import cpu_count

from dboost.params import Running
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.runtime.workspace import Lease, Workspace
from dboost.training.messages import Request
from dboost.training.reducer import Reducer
from dboost.training.shard import Shard, Share

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class LocalRunner:
    def __init__(self, running: Running) -> None:
        limit = running.memory_limit or machine_limit()
        self._workspace = Workspace(running.n_threads or cpu_count(), limit)
        self._shard = Shard(Lease(self._workspace, running))
        self._reducer = Reducer(self, reducer_memory(limit))

    def ask(self, request: Request[Result]) -> Result:
        return cast(Result, request.answer(self._shard))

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
        return self._shard.rows_read

    def close(self) -> None:
        self._workspace.close()
        self._shard.close()
        self._reducer = Reducer(self, 0)  # The old one's histograms are freed now, not at a collection.
