"""The workers' spool files, and reading one from any process of the cluster.

A Dask task writes each file, which lasts as long as the worker holds that task's result. The result is empty, so
Dask may spill or copy it at no cost.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa
from distributed import Client, Reschedule, Worker, get_worker
from distributed.utils import sync

from dboost.errors import ClusterError, DataError
from dboost.runtime.cluster.dask_internals import peer_at
from dboost.runtime.cluster.transport import Packed, PeerGoneError, call, pack, unpack, wait_while
from dboost.storage.sources.core.batches import deserialise, serialise
from dboost.storage.sources.core.checksums import with_checksums
from dboost.storage.sources.memory.spool_files import SpoolFile, write_spool

# Readers run outside Dask's tasks, where `get_worker` and `get_client` fail, so they look here.
STORES: dict[str, "SpoolStore"] = {}
CLIENTS: WeakValueDictionary[str, Client] = WeakValueDictionary()

_ATTEMPTS, _RETRY_SECONDS = 8, 0.25


@dataclass(frozen=True)
class Receipt:
    """What a file holds. A file that is written again must have the same rows and checksum."""

    description: Any
    rows: int
    checksum: int


class SpoolStore:
    """Holds one worker's files, by the keys of their tasks."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.files: dict[Any, tuple[SpoolFile, Receipt]] = {}
        self.unreachable: set[tuple[str, str]] = set()
        """This has the job and the address of each member that this worker failed to reach."""

    def write(self, arguments: Packed, partition: Any) -> None:
        produce, folder, owner = unpack(arguments)
        description, batches = produce(partition)
        checksums: dict[str, int] = {}
        file = write_spool(with_checksums(batches, checksums), folder or self.worker.local_directory, owner)
        checksum = hash(tuple(checksums.values()))  # Integers hash alike in every process.
        self.files[self.worker.get_current_task()] = file, Receipt(description, file.rows, checksum)


def local_worker(wanted: str) -> Worker:
    """Return a worker of this process, through whose connections `wanted` can be read."""
    for store in list(STORES.values()):
        return store.worker
    raise ClusterError(f"Only its cluster's workers and its open client can read {wanted}.")


async def fetch_from(process: Client | Worker, job: str, address: str, request: Packed) -> Any:
    """Have a member call a packed function with its `SpoolStore` and the packed arguments.

    If the member is lost, this returns None or raises `PeerGoneError`.
    """
    ask_scheduler, store = partial(_ask_scheduler, process, job), STORES.get(process.id)
    # A client may be unable to reach the workers, and so may a worker.
    if isinstance(process, Client) or store is None or (job, address) in store.unreachable:
        return await ask_scheduler("fetch", address, request)
    with suppress(PeerGoneError):
        is_alive = partial(ask_scheduler, "is_member", address)
        return await wait_while(is_alive, call(peer_at(process, address), "fetch", request))
    if not await ask_scheduler("is_member", address):
        return None
    found = await ask_scheduler("fetch", address, request)
    store.unreachable.add((job, address))
    await ask_scheduler("note_unreachable")
    return found


async def _ask_scheduler(process: Client | Worker, job: str, method: str, *arguments: Any) -> Any:
    return await call(process.scheduler, method, pack(arguments), job)


def spool_task() -> Callable[[Packed, Any], None]:
    """Make the function of the tasks. It is pickled by value, so a worker without dboost can turn it down."""

    def spool(arguments: Packed, partition: Any) -> None:
        import time

        plugin: Any = get_worker().plugins.get("dboost")
        if plugin is None:
            time.sleep(0.05)  # The scheduler is about to admit this worker, or to steer tasks away from it.
            raise Reschedule
        plugin.spooled.write(arguments, partition)

    return spool


@dataclass(eq=False)
class RemoteFile:
    """Reads a spool file from whichever worker has it now."""

    name: str
    key: str
    job: str
    rows: int
    checksum: int
    address: str | None = field(default=None, init=False)

    def block(self, fields: Sequence[str], start: int, stop: int) -> pa.RecordBatch:
        for store in list(STORES.values()):
            if (batch := self._block_in(store, fields, start, stop)) is not None:
                return batch
        process: Any = CLIENTS.get(self.job)
        if process is None or process.status != "running":
            process = local_worker(self.name)
        request = pack((self.serialised_block, fields, start, stop))
        return deserialise(sync(process.loop, self._fetch, process, request))

    def serialised_block(self, store: SpoolStore, *block: Any) -> pa.Buffer | None:
        return None if (batch := self._block_in(store, *block)) is None else serialise(batch)

    def _block_in(self, store: SpoolStore, *block: Any) -> pa.RecordBatch | None:
        """Read from a store in this process, or return None if it lacks the file."""
        if (held := store.files.get(self.key)) is None:
            return None
        file, receipt = held
        if (receipt.rows, receipt.checksum) != (self.rows, self.checksum):
            other_length = f"{file.rows:,} rows instead of {self.rows:,}"
            change = "other values" if file.rows == self.rows else other_length
            raise DataError(
                f"A worker was lost, and computing {self.name} again gave {change}. "
                "Make the data reproducible, or write it to Parquet first."
            )
        return file.block(*block)

    async def _fetch(self, process: Client | Worker, request: Packed) -> pa.Buffer:
        for attempt in range(_ATTEMPTS):
            address = self.address or await _ask_scheduler(process, self.job, "find", self.key, self.name)
            self.address = address
            with suppress(PeerGoneError):
                stream = await fetch_from(process, self.job, address, request)
                if stream is not None:
                    return stream
            self.address = None
            await asyncio.sleep(attempt * _RETRY_SECONDS)
        raise ClusterError(f"Cannot fetch {self.name} from the worker {address}.")
