"""Objects that compute their rows batch by batch: queries of Polars and DuckDB, and any stream of Arrow's."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakSet

import pyarrow as pa

from dboost.errors import DataError, DBoostError
from dboost.storage.locations import redact
from dboost.storage.sources.core.batches import Batches, coalesce
from dboost.storage.sources.core.column_types import convert, flat_type
from dboost.storage.sources.core.flat_schema import FlatSchema
from dboost.storage.sources.core.flattener import leaves_of
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.memory.frames import is_instance
from dboost.storage.sources.memory.spool_files import KeptRows, SpooledPiece
from dboost.training.protocol.source import ReadLimits

_BATCH_ROWS = ReadLimits().batch_rows
_USED_UP: WeakSet[pa.RecordBatchReader] = WeakSet()

_Rows = tuple[pa.Schema, Iterable[pa.RecordBatch]]


@dataclass(frozen=True)
class StreamFormat:
    """A kind of object whose rows can only be read from first to last."""

    name: str
    recognises: Callable[[object], bool]
    start: Callable[[Any], _Rows]

    def open(self, data: object, spool: Callable[[Batches], KeptRows]) -> Part:
        """Read all the rows once, and have `spool` keep them."""
        with self._explaining_errors():
            schema, batches = self.start(data)
        FlatSchema.of(leaves_of(schema, []), self.name)  # Repeated names fail before any row is read.
        kept = spool(self._batches(batches))
        piece = SpooledPiece(self.name, kept)
        return Part(piece, FlatSchema.of(leaves_of(schema, [(piece, kept.rows)]), self.name), 0, kept.rows)

    def _batches(self, batches: Iterable[pa.RecordBatch]) -> Batches:
        with self._explaining_errors():
            cut = (x.slice(row, _BATCH_ROWS) for x in batches for row in range(0, len(x), _BATCH_ROWS))
            yield from coalesce(map(_without_views, cut), ReadLimits())

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except DBoostError:
            raise
        except Exception as error:  # Each library has exceptions of its own.
            reason = " ".join(redact(str(error)).split()) or type(error).__name__
            raise DataError(f"Cannot read {self.name}: {reason}") from error


def _without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copy out text that is stored as views, because each slice of it would be written with all its buffers."""
    for index, field in enumerate(batch.schema):
        if field.type in (pa.string_view(), pa.binary_view()):
            batch = batch.set_column(index, field.name, convert(batch[index], flat_type(field.type)))
    return batch


def _start_reader(reader: pa.RecordBatchReader) -> _Rows:
    if reader in _USED_UP:
        raise DataError(
            "The Arrow stream has been read already, and gives its rows only once. Open it again."
        )
    _USED_UP.add(reader)
    return reader.schema, reader


def _start_polars(query: Any) -> _Rows:
    # Earlier versions end the batches of a query that fails, as if it had no more rows.
    if [int(part) for part in sys.modules["polars"].__version__.split(".")[:2]] < [1, 38]:
        raise DataError("Reading a LazyFrame needs Polars 1.38 or later. Upgrade it, or pass its collect().")
    schema = sys.modules["polars"].DataFrame(schema=query.collect_schema()).to_arrow().schema
    frames = query.collect_batches(chunk_size=_BATCH_ROWS, engine="streaming")
    return schema, (batch for frame in frames for batch in frame.to_arrow().to_batches())


def _start_duckdb(relation: Any) -> _Rows:
    return _start_reader(relation.to_arrow_reader(_BATCH_ROWS))


def _start_dataset(dataset: Any) -> _Rows:
    return _start_reader(dataset.scanner(batch_readahead=2, fragment_readahead=1).to_reader())


def _exports_stream(data: object) -> bool:
    """Return whether the object follows Arrow's PyCapsule protocol. A single column does too, but is no table."""
    columns = ("pandas", "Series"), ("polars", "Series"), ("pyarrow", "ChunkedArray")
    return hasattr(type(data), "__arrow_c_stream__") and not any(is_instance(*x, data) for x in columns)


FORMATS = (
    StreamFormat("the LazyFrame", partial(is_instance, "polars", "LazyFrame"), _start_polars),
    StreamFormat("the DuckDB relation", partial(is_instance, "duckdb", "DuckDBPyRelation"), _start_duckdb),
    StreamFormat("the Arrow dataset", partial(is_instance, "pyarrow.dataset", "Dataset"), _start_dataset),
    StreamFormat(
        "the Arrow scanner",
        partial(is_instance, "pyarrow.dataset", "Scanner"),
        lambda scanner: _start_reader(scanner.to_reader()),
    ),
    StreamFormat("the Arrow stream", partial(is_instance, "pyarrow", "RecordBatchReader"), _start_reader),
    StreamFormat(
        "the Arrow stream",
        _exports_stream,
        lambda data: _start_reader(pa.RecordBatchReader.from_stream(data)),
    ),
)
