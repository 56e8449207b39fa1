"""Running a job on threads of this process, as one shard."""

import logging
from collections.abc import Callable, Generator
from typing import Any, cast

from dboost.params import RuntimeParams
from dboost.runtime.cores import core_count
from dboost.runtime.memory import machine_limit, reducer_memory
from dboost.runtime.workspace import JobResources, Workspace
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.requests import Journal, Request
from dboost.training.protocol.resources import PageDamagedError, Result
from dboost.training.reducer.reducer import Reducer
from dboost.training.worker.shard import Shard

logger = logging.getLogger("dboost")


class LocalRunner:
    def __init__(self, runtime: RuntimeParams) -> None:
        limit = runtime.memory_limit or machine_limit()
        self._workspace = Workspace(runtime.n_threads or core_count(), limit)
        resources = JobResources(self._workspace, runtime, has_reducer=True)
        self._shard, self._journal = Shard(resources), Journal()
        self._reducer = Reducer(self, reducer_memory(limit), resources.threads)
        for warning in resources.warnings:
            logger.warning("%s", warning)

    def ask(self, request: Request[Result]) -> Result:
        try:
            reply = request.answer(self._shard)
        except PageDamagedError as error:
            logger.warning("This process %s. Its rows are rebuilt.", error)
            partitions = self._shard.partitions
            self._shard.close()
            reply = self._shard.add_rows(partitions, self._journal.requests, request)
        self._journal.record(request)
        return cast(Result, reply)

    def joins(self) -> int:
        return 1

    def place(self, partition: Partition) -> None:
        self._shard.partitions.append(partition)

    def run(self, step: Callable[..., Result], *args: Any) -> Result:
        return step(self._reducer, *args)

    def stream(
        self, step: Callable[..., Generator[Result, None, None]], *args: Any
    ) -> Generator[Result, None, None]:
        return step(self._reducer, *args)

    def rows_read(self) -> int:
        return self._shard.resources.rows_read

    def close(self) -> None:
        self._workspace.close()
        self._shard.close()
        # Replacing these frees their memory now, and not at the next garbage collection.
        self._reducer, self._journal = Reducer(self, 0, 1), Journal()
