"""A worker's spool files. Each lives as long as the worker holds the result of the task that wrote it.

That result is only a receipt, so Dask may spill or copy it at no cost, and the file stays where it is.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from distributed import Worker, WorkerPlugin, get_worker

from dboost.runtime.cluster import wire
from dboost.runtime.spooling.calls import OPERATION
from dboost.runtime.spooling.streams import Producer
from dboost.storage.sources.memory.spool_files import SpoolFile, write_spool

HOSTS: dict[str, "SpoolHost"] = {}
"""The hosts in this process, by their worker's id. Readers run outside tasks, where `get_worker` fails."""


@dataclass(frozen=True, eq=False)
class Receipt:
    description: Any
    rows: int
    checksum: int


@dataclass(frozen=True)
class Reply:
    """What a file holds, and the rows that were asked of it as an Arrow stream."""

    rows: int
    checksum: int
    block: pa.Buffer | None


class SpoolHost:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.files: dict[Any, SpoolFile] = {}

    async def holds(self, key: str) -> bool:
        return key in self.files

    async def fetch(self, key: str, fields: Sequence[str], start: int, stop: int) -> Reply | None:
        file = self.files.get(key)
        return None if file is None else await asyncio.to_thread(_reply, file, fields, start, stop)

    def drop(self, key: Any) -> None:
        if (file := self.files.pop(key, None)) is not None:
            file.remove()


def _reply(file: SpoolFile, fields: Sequence[str], start: int, stop: int) -> Reply:
    if start >= file.rows:
        return Reply(file.rows, file.checksum, None)
    block, sink = file.block(fields, start, stop), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_batch(block)
    return Reply(file.rows, file.checksum, sink.getvalue())


def spool_here(produce: Producer, argument: Any, folder: str | None, owner: str) -> Receipt:
    """The task that spools one stream."""
    worker = get_worker()
    host, key = HOSTS[worker.id], worker.get_current_task()
    description, batches = produce(argument)
    host.drop(key)
    host.files[key] = file = write_spool(batches, folder or worker.local_directory, owner)
    return Receipt(description, file.rows, file.checksum)


class HostPlugin(WorkerPlugin):
    name = "dboost-spool-host"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self.host = HOSTS[worker.id] = SpoolHost(worker)
        wire.serve(worker, self.host, OPERATION)

    def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
        if finish in ("released", "forgotten"):
            self.host.drop(key)

    def teardown(self, worker: Worker) -> None:
        HOSTS.pop(worker.id, None)
        for key in list(self.host.files):
            self.host.drop(key)
