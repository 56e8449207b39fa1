"""The caller's side of spooling on a cluster. It holds the futures that keep the files alive."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from dask.delayed import delayed
from distributed import Client, KilledWorker

from dboost.errors import ClusterError
from dboost.params import Running
from dboost.runtime.cluster.installing import check_processes
from dboost.runtime.spooling.finding import FinderPlugin
from dboost.runtime.spooling.hosting import HostPlugin, Receipt, spool_here
from dboost.runtime.spooling.remote import CLIENTS, RemoteFile
from dboost.runtime.spooling.streams import Spooled, Stream


class ClusterSpooler:
    def __init__(self, client: Client, running: Running) -> None:
        self._client, self._running = client, running
        self._futures: list[Any] = []
        check_processes(client)
        client.register_plugin(FinderPlugin())
        client.register_plugin(HostPlugin())
        CLIENTS[client.id] = client

    def spool(self, streams: Sequence[Stream]) -> list[Spooled]:
        folders = cycle(self._running.cache_dir or [None])
        write = delayed(spool_here, name="dboost-spool", pure=False)
        futures = self._client.compute([write(s.produce, s.argument, next(folders)) for s in streams])
        self._futures += futures
        try:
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
        return Spooled(receipt.layout, receipt.rows, file)
