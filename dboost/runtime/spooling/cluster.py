"""The caller's side of spooling on a cluster. It holds the futures that keep the files alive."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from typing import Any

from dask.delayed import delayed
from distributed import Client, KilledWorker, rejoin, secede

from dboost.errors import ClusterError
from dboost.params import RuntimeParams
from dboost.runtime.cluster.installing import check_processes
from dboost.runtime.spooling.finding import FinderPlugin
from dboost.runtime.spooling.hosting import HostPlugin, Receipt, spool_here
from dboost.runtime.spooling.remote import CLIENTS, RemoteFile
from dboost.runtime.spooling.streams import Spooled, Stream


@contextmanager
def _seceded() -> Iterator[None]:
    """Inside a task, give up its thread, which the tasks that it waits for may need."""
    with ExitStack() as stack:
        # It fails outside a task, and in one that has seceded already.
        with suppress(ValueError, AttributeError, KeyError):
            secede()
            stack.callback(rejoin)
        yield


class ClusterSpooler:
    def __init__(self, client: Client, runtime: RuntimeParams) -> None:
        self._client, self._runtime = client, runtime
        self._futures: list[Any] = []
        check_processes(client)
        client.register_plugin(FinderPlugin())
        client.register_plugin(HostPlugin())
        CLIENTS[client.id] = client

    def spool(self, streams: Sequence[Stream]) -> list[Spooled]:
        folders, owner = cycle(self._runtime.cache_dir or [None]), uuid.uuid4().hex
        write = delayed(spool_here, name="dboost-spool", pure=False)
        futures = self._client.compute([write(s.produce, s.argument, next(folders), owner) for s in streams])
        self._futures += futures
        try:
            with _seceded():
                receipts = self._client.gather(futures)
        except KilledWorker as error:
            raise ClusterError(
                f"Workers die while computing {error.task}. If they run out of memory, use smaller partitions."
            ) from None
        return list(map(self._spooled, streams, futures, receipts))

    def close(self) -> None:
        while self._futures:
            self._futures.pop().release()

    def _spooled(self, stream: Stream, future: Any, receipt: Receipt) -> Spooled:
        file = RemoteFile(stream.name, str(future.key), self._client.id, receipt.rows, receipt.checksum)
        return Spooled(receipt.description, receipt.rows, file)
