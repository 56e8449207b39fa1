"""PyArrow's datasets of Parquet files, which workers read for themselves, and only in the columns that are used."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dboost.model.values import family_of
from dboost.storage.locations import Location
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.checksums import digest
from dboost.storage.sources.core.column_types import value_type
from dboost.storage.sources.core.flat_schema import FlatSchema, describe_schema
from dboost.storage.sources.core.pieces import Constant, Entry, Part, Piece
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.storage.sources.memory.frames import is_instance
from dboost.storage.sources.parquet.reader import ParquetPiece, open_files
from dboost.training.protocol.source import Column, Source

_NAME = "the Arrow dataset"


def open_parquet_dataset(data: Any, scope: Scope) -> Source | None:
    """Open a dataset whose rows are all those of some Parquet files. Anything else gives None."""
    if not (fragments := _plain_fragments(data)):
        return None
    locations = _locations(data.filesystem, [fragment.path for fragment in fragments])
    files = open_files([Entry(location, location.path) for location in locations], scope)
    with ThreadPoolExecutor() as pool:  # Arrow reads each footer too.
        rows = list(pool.map(_rows_in, fragments))
    if rows != [part.rows for part in files]:
        return None  # Its fragments are some of the files' row groups.
    columns = _declared_columns(data.schema, files)
    layouts = {
        layout: FlatSchema({name: leaf for name, leaf in layout.leaves.items() if name in columns})
        for layout in {part.layout for part in files}
    }
    parts = [
        replace(
            part,
            piece=_with_usable_statistics(part, columns),
            layout=layouts[part.layout],
            constants=_partition_values(fragment, data, columns),
            entry=None,
        )
        for part, fragment in zip(files, fragments, strict=True)
    ]
    values = [{name: x.value.to_pylist() for name, x in part.constants.items()} for part in parts]
    source = PiecewiseSource.of(_NAME, parts)
    interpretation = digest([list(columns.values()), values])
    return replace(source, columns=tuple(columns.values()), interpretation=interpretation)


def _rows_in(fragment: Any) -> int:
    return sum(group.num_rows for group in fragment.row_groups)


def _with_usable_statistics(part: Part, columns: dict[str, Column]) -> Piece:
    """Drop the statistics of a column that the schema turns into another kind. As text, 10 is less than 9."""
    piece = part.piece
    assert isinstance(piece, ParquetPiece)
    bounds = {
        path: own
        for path, own in piece.bounds.items()
        if (column := columns.get(".".join(path))) and family_of(column.type) is family_of(own.low.type)
    }
    return piece if len(bounds) == len(piece.bounds) else replace(piece, bounds=bounds)


def _declared_columns(schema: pa.Schema, files: list[Part]) -> dict[str, Column]:
    """Return the schema's columns. The files say how long lists are, and which columns they disagree on."""
    layouts = dict.fromkeys(part.layout for part in files)
    lengths = {
        x.path: x.length for layout in layouts for x in layout.leaves.values() if x.element is not None
    }
    declared = {x.column.name: x.column for x in describe_schema(schema, lambda path: lengths.get(path, 0))}
    stored = PiecewiseSource.of(_NAME, files).columns
    return declared | {x.name: x for x in stored if x.unreadable and x.name in declared}


def _plain_fragments(data: Any) -> list[Any]:
    """Return the fragments of a dataset of Parquet files that has no filter and no options for reading them."""
    if not is_instance("pyarrow.dataset", "FileSystemDataset", data) or data.filesystem is None:
        return []
    plain = sys.modules["pyarrow.dataset"].ParquetFileFormat()
    if not isinstance(data.format, type(plain)) or not data.format.equals(plain):
        return []
    try:
        return list(data.get_fragments())
    except ValueError:  # Arrow lists no fragments of a dataset that has a filter.
        return []


def _locations(filesystem: Any, paths: list[str]) -> list[Location]:
    from fsspec.implementations.arrow import ArrowFSWrapper
    from fsspec.implementations.local import LocalFileSystem

    if filesystem.type_name == "local":
        return [Location(LocalFileSystem(), os.path.abspath(path)) for path in paths]
    handler: Any = getattr(filesystem, "handler", None)
    opened = handler.fs if is_instance("pyarrow.fs", "FSSpecHandler", handler) else ArrowFSWrapper(filesystem)
    return [Location(opened, path) for path in paths]


def _partition_values(fragment: Any, dataset: Any, columns: dict[str, Column]) -> dict[str, Constant]:
    values = sys.modules["pyarrow.dataset"].get_partition_keys(fragment.partition_expression)
    return {
        name: Constant(columns[name], pa.array([value], value_type(dataset.schema.field(name).type)))
        for name, value in values.items()
        if name in columns
    }
