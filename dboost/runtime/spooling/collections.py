"""Dask DataFrames, Series and arrays as streams, one for each partition."""

from dataclasses import replace
from functools import partial
from typing import Any

from dboost.errors import DataError
from dboost.runtime.spooling.streams import Stream
from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.flat_schema import FlatSchema
from dboost.storage.sources.memory.dask_collections import (
    is_dask_array,
    is_dask_frame,
    unnamed,
    with_whole_rows,
)
from dboost.storage.sources.memory.frames import NamedArray, NamedColumn
from dboost.storage.sources.opening import open_object
from dboost.training.protocol.source import ReadLimits


def collection_name(data: Any) -> str:
    kind = "array" if is_dask_array(unnamed(data)) else type(unnamed(data)).__name__
    return f"the Dask {kind}" + (f" {data.name!r}" if isinstance(data, NamedColumn) else "")


def collection_streams(data: Any, is_alone: bool) -> list[Stream]:
    """Make a stream of each partition. The collection may be inside a `NamedArray` or a `NamedColumn`."""
    collection, name = unnamed(data), collection_name(data)
    produce = partial(_produce, _naming(data))
    # Optimising fuses shared steps into each collection. They would run twice, and could order rows two ways.
    if is_dask_array(collection):
        partitions = with_whole_rows(collection).to_delayed(optimize_graph=is_alone).ravel()
    else:
        partitions = collection.to_delayed(optimize_graph=is_alone)
    return [Stream(f"partition {index} of {name}", produce, part) for index, part in enumerate(partitions)]


def _naming(data: Any) -> NamedArray | NamedColumn | None:
    """Return the wrapper that names a partition's columns, with no values in it."""
    collection = unnamed(data)
    if isinstance(data, NamedColumn) and collection.ndim != 1:
        raise DataError(f"{data.name!r} must be one value a row, but has {collection.ndim} dimensions.")
    if collection.ndim not in (1, 2):
        raise DataError(f"A Dask array must have the shape (rows, features), not {collection.shape}.")
    if isinstance(data, NamedArray | NamedColumn):
        return replace(data, array=None)
    if is_dask_frame(data) or data.ndim == 2:
        return None
    return NamedColumn(None, "x0" if is_dask_array(data) or data.name is None else str(data.name))


def _produce(naming: NamedArray | NamedColumn | None, partition: Any) -> tuple[FlatSchema, Batches]:
    part = open_object(partition if naming is None else replace(naming, array=partition))
    if part is None:
        raise DataError(
            f"Partitions must be pandas or NumPy objects, but one is a {type(partition).__name__}."
        )
    paths = [leaf.path for leaf in part.layout.leaves.values()]
    return part.layout, part.piece.read(paths, 0, part.rows, ReadLimits())
