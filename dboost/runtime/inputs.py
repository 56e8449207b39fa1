"""Opening a job's data, including the kinds that must be spooled first."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from typing import Any, cast

from dboost.model.values import family_of
from dboost.params import RuntimeParams
from dboost.runtime.spooling.collections import collection_name, collection_streams
from dboost.runtime.spooling.csv_files import csv_source
from dboost.runtime.spooling.local import spool_locally, spool_object
from dboost.runtime.spooling.streams import Spooled, Stream, spooled_source
from dboost.storage.outputs.dask_files import add_files_behind
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sources import Beside
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.joined import JoinedSource
from dboost.storage.sources.csv.options import CsvOptions, Expected
from dboost.storage.sources.memory.dask_collections import is_lazy
from dboost.storage.sources.opening import Stored, find_source
from dboost.storage.sources.tables.arrow_datasets import open_parquet_dataset
from dboost.training.protocol.source import Source

MOST_SENT_BYTES = 32 * 2**20
"""A table in memory of up to this size goes to a cluster whole, which takes fewer messages."""


class Inputs(ExitStack):
    """Opens sources, which last until it closes. `connect` returns a `ClusterRunner`, or None for no cluster."""

    def __init__(
        self, connect: Callable[[], Any], runtime: RuntimeParams, expected: Expected | None = None
    ) -> None:
        super().__init__()
        self._connect, self._runtime = connect, runtime
        self._csv = CsvOptions.of(runtime.csv_options or {}, expected or Expected())
        self.footprint = Footprint()
        """The footprint records where the opened data lies, so that no output overwrites it."""

    def open(self, data: Any) -> Source:
        tables = data.tables if isinstance(data, Beside) else [data]
        # What is cheap to open goes first, so that its errors come before any computing.
        ready = [None if is_lazy(t) else self._open_eager(t) for t in tables]
        lazy = [table for table in tables if is_lazy(table)]
        for table in tables:
            add_files_behind(table, self.footprint)
        spooled = self._open_lazy([(collection_name(t), collection_streams(t, len(lazy) == 1)) for t in lazy])
        sources = [spooled.pop(0) if source is None else source for source in ready]
        source = JoinedSource.of(sources) if isinstance(data, Beside) else sources[0]
        self._expect_types_of(source)
        return source

    def _open_eager(self, data: Any) -> Source:
        data = open_parquet_dataset(data, Scope()) or data
        if (streamed := spool_object(data, self._runtime, self)) is not None:
            return self._lend(streamed)
        found = find_source(data, self._runtime.storage_options)
        if not isinstance(found, Stored):
            self.footprint.stores += getattr(found, "locations", ())
            return self._lend(found) if getattr(found, "pickled_bytes", 0) > MOST_SENT_BYTES else found
        found = replace(found, families=self._csv.expected.families)
        self.footprint.add_stored(found)
        source = csv_source(found, self._csv, self._spool, self) if found.is_csv else found.open()
        self.footprint.files += source.locations  # A table's files may lie outside its folder.
        return source

    def _expect_types_of(self, source: Source) -> None:
        """Validation data is opened after the training data, and is read in the same types."""
        found = {c.name: family_of(c.type) for c in source.columns if c.type != "null" and not c.unreadable}
        expected = self._csv.expected
        self._csv = replace(self._csv, expected=replace(expected, families={**found, **expected.families}))

    def _open_lazy(self, tables: Sequence[tuple[str, Sequence[Stream]]]) -> list[Source]:
        """Make a source of each name and its streams."""
        if not tables:
            return []
        results = iter(self._spool([stream for _, streams in tables for stream in streams], self))
        return [
            spooled_source(name, streams, list(islice(results, len(streams)))) for name, streams in tables
        ]

    def _lend(self, source: Source) -> Source:
        """Let the workers of a cluster fetch, batch by batch, rows that only this process has."""
        return source if (cluster := self._connect()) is None else cast(Source, cluster.lend(source))

    def _spool(self, streams: Sequence[Stream], cleanup: ExitStack) -> list[Spooled]:
        if (cluster := self._connect()) is None:
            return spool_locally(self._runtime, streams, cleanup)
        return list(cluster.spool(streams, cleanup))
