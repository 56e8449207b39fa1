"""Reading a spool file from any process of the cluster, wherever the file is now."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa
from distributed import Client, Worker
from distributed.utils import sync

from dboost.errors import ClusterError, DataError
from dboost.runtime.cluster import wire
from dboost.runtime.spooling.calls import call, call_worker
from dboost.runtime.spooling.hosting import HOSTS, Reply

CLIENTS: WeakValueDictionary[str, Client] = WeakValueDictionary()
"""The clients in this process that have spooled, by id."""

_ATTEMPTS = 8
_RETRY_SECONDS = 0.25


@dataclass(eq=False)
class RemoteFile:
    name: str
    key: str
    client_id: str
    rows: int
    checksum: int
    address: str | None = field(default=None, init=False)
    """Where the file was last seen."""

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        host = next((host for host in list(HOSTS.values()) if self.key in host.files), None)
        if host is not None and (file := host.files.get(self.key)) is not None:
            self._verify(file.rows, file.checksum)
            return file.block(fields, start, stop)
        process: Any = self._process()
        reply = sync(process.loop, self._fetch, process, (self.key, fields, start, stop))
        self._verify(reply.rows, reply.checksum)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(reply.block, options=options).read_next_batch()

    def _process(self) -> Client | Worker:
        """Whose connections to use."""
        if (client := CLIENTS.get(self.client_id)) is not None and client.status == "running":
            return client
        for host in list(HOSTS.values()):
            return host.worker
        raise ClusterError(f"Only its cluster's workers and its open client can read {self.name}.")

    async def _fetch(self, process: Client | Worker, request: tuple[Any, ...]) -> Reply:
        for attempt in range(_ATTEMPTS):
            address = self.address or await call(process.scheduler, "find", self.key, self.name)
            if (reply := await _ask(process, address, request)) is not None:
                self.address = address
                return reply
            self.address = None
            await asyncio.sleep(attempt * _RETRY_SECONDS)
        raise ClusterError(f"Cannot fetch {self.name} from the worker {address}.")

    def _verify(self, rows: int, checksum: int) -> None:
        if (rows, checksum) != (self.rows, self.checksum):
            change = "other values" if rows == self.rows else f"{rows:,} rows instead of {self.rows:,}"
            raise DataError(
                f"A worker was lost, and computing {self.name} again gave {change}. "
                "Make the data reproducible, or write it to Parquet first."
            )


async def _ask(process: Client | Worker, address: str, request: tuple[Any, ...]) -> Reply | None:
    """None if the worker or its file is gone."""
    scheduler = partial(call, process.scheduler)
    if isinstance(process, Client):
        asking = scheduler("relay", address, "fetch", *request)
    else:
        asking = call_worker(process.rpc(address), partial(scheduler, "is_member"), "fetch", *request)
    try:
        reply: Reply | None = await asking
    except wire.PeerGoneError:
        return None
    return reply
