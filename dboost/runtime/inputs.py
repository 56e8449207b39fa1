"""Opening a job's data, including the kinds that must be spooled first."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, Self

from dboost.params import Running
from dboost.runtime.spooling.collections import collection_name, collection_streams
from dboost.runtime.spooling.local import LocalSpooler
from dboost.runtime.spooling.streams import Spooler, Stream, spooled_source
from dboost.storage.sources import Beside, open_source
from dboost.storage.sources.beside import JoinedSource
from dboost.storage.sources.lazy import is_lazy
from dboost.training.source import Source


class Inputs:
    """Its sources can be read until it closes. `connect` gives the client, or None to work in this process."""

    def __init__(self, connect: Callable[[], Any], running: Running) -> None:
        self._connect, self._running = connect, running
        self._spooler: Spooler | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def open(self, data: Any) -> Source:
        tables = data.tables if isinstance(data, Beside) else [data]
        # What is cheap to open goes first, so that its errors come before any computing.
        ready = [None if is_lazy(t) else open_source(t, self._running.storage_options) for t in tables]
        lazy = [table for table in tables if is_lazy(table)]
        spooled = self._spool([(collection_name(t), collection_streams(t, len(lazy) == 1)) for t in lazy])
        sources = [spooled.pop(0) if source is None else source for source in ready]
        return JoinedSource.of(sources) if isinstance(data, Beside) else sources[0]

    def close(self) -> None:
        if self._spooler is not None:
            self._spooler.close()

    def _spool(self, tables: Sequence[tuple[str, Sequence[Stream]]]) -> list[Source]:
        """Make a source of each name and its streams."""
        if not tables:
            return []
        self._spooler = self._spooler or self._new_spooler()
        results = iter(self._spooler.spool([stream for _, streams in tables for stream in streams]))
        return [
            spooled_source(name, streams, list(islice(results, len(streams)))) for name, streams in tables
        ]

    def _new_spooler(self) -> Spooler:
        if (client := self._connect()) is None:
            return LocalSpooler(self._running)
        from dboost.runtime.spooling.cluster import ClusterSpooler

        return ClusterSpooler(client, self._running)
