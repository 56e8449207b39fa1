"""Tasks that each yield Arrow batches, and the source that they make once spooled."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dboost.storage.sources.core.flat_schema import FlatSchema, LeafColumn
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.storage.sources.memory.spool_files import Blocks, SpooledPiece
from dboost.training.protocol.source import Source

Producer = Callable[[Any], tuple[Any, Iterable[pa.RecordBatch]]]
"""A producer returns a description of its rows, which is complete once they are read, and the rows."""


@dataclass(frozen=True, eq=False)
class Stream:
    """A stream is the rows that `produce(argument)` gives. The call is made where the rows are spooled."""

    name: str
    produce: Producer
    argument: Any
    """If this is a Dask `Delayed`, `produce` gets its value."""


@dataclass(frozen=True, eq=False)
class Spooled:
    description: Any
    rows: int
    blocks: Blocks


Spooler = Callable[[Sequence[Stream], ExitStack], list[Spooled]]
"""A spooler runs streams as one graph, so that shared work is done once. Closing the stack removes the files."""


def spooled_source(name: str, streams: Sequence[Stream], results: Sequence[Spooled]) -> Source:
    # Parts that share a layout object are planned once, and it is pickled once.
    layouts: dict[tuple[LeafColumn, ...], FlatSchema] = {}
    parts = []
    for stream, result in zip(streams, results, strict=True):
        layout = layouts.setdefault(tuple(result.description.leaves.values()), result.description)
        parts.append(Part(SpooledPiece(stream.name, result.blocks), layout, 0, result.rows))
    return PiecewiseSource.of(name, parts)
