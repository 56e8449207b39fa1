"""Tasks that each yield Arrow batches, and the source that they make once spooled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from dboost.storage.sources.core.flat_schema import FlatSchema, Leaf
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.storage.sources.memory.spool_files import Blocks, SpooledPiece
from dboost.training.protocol.source import Source

Producer = Callable[[Any], tuple[Any, Iterable[pa.RecordBatch]]]
"""Returns a description of the rows, such as their layout, which need not be complete until they are read."""


@dataclass(frozen=True, eq=False)
class Stream:
    """The rows that `produce(argument)` gives. The call is made where the rows are spooled."""

    name: str
    produce: Producer
    argument: Any
    """If this is a Dask `Delayed`, `produce` gets its value."""


@dataclass(frozen=True, eq=False)
class Spooled:
    description: Any
    rows: int
    blocks: Blocks


class Spooler(Protocol):
    def spool(self, streams: Sequence[Stream]) -> list[Spooled]:
        """Run the streams as one graph, so that the work they share is done once."""

    def close(self) -> None:
        """Remove the files."""


def spooled_source(name: str, streams: Sequence[Stream], results: Sequence[Spooled]) -> Source:
    # Parts that share a layout object are planned once, and it is pickled once.
    layouts: dict[tuple[Leaf, ...], FlatSchema] = {}
    parts = []
    for stream, result in zip(streams, results, strict=True):
        layout = layouts.setdefault(tuple(result.description.leaves.values()), result.description)
        parts.append(Part(SpooledPiece(stream.name, result.blocks), layout, 0, result.rows))
    return PiecewiseSource.of(name, parts)
