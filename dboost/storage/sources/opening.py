"""Turning what a user passes as data into a source, by whichever of `formats` recognises it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, cast

from dboost.errors import DataError
from dboost.model.values import Family
from dboost.storage.locations import Location
from dboost.storage.sources import formats
from dboost.storage.sources.core.bounds import Scope
from dboost.storage.sources.core.joined import JoinedSource
from dboost.storage.sources.core.pieces import Part
from dboost.storage.sources.core.piecewise import PiecewiseSource
from dboost.storage.sources.csv import files as csv_files
from dboost.storage.sources.files.hive_columns import add_partition_columns
from dboost.storage.sources.files.listing import Match, Search, find_entries
from dboost.storage.sources.memory.dask_collections import is_lazy
from dboost.storage.sources.memory.frames import Beside
from dboost.storage.sources.parquet import folders, reader
from dboost.storage.sources.tables.arrow_datasets import open_parquet_dataset
from dboost.storage.sources.tables.objects import find_table, is_table
from dboost.training.protocol.source import Source

_SOURCE_MEMBERS = ("name", "rows", "columns", "slice", "read", "locate")


@dataclass(frozen=True)
class Stored:
    """The files and stores that some paths stand for."""

    name: str
    found: Sequence[Match]
    searches: Sequence[Search]
    scope: Scope = Scope()
    families: Mapping[str, Family] = field(default_factory=dict)
    """Training read the columns as these, which decides how the names of partition folders are read."""

    @property
    def is_csv(self) -> bool:
        return all(stored_format is csv_files.FORMAT for stored_format, _ in self.found)

    def open(self) -> Source:
        if self.scope.names and all(stored_format is reader.FORMAT for stored_format, _ in self.found):
            return folders.open_needed_files([entry for _, entry in self.found], self.scope, self.source)
        runs = groupby(self.found, key=lambda match: match[0])
        return self.source(
            x for known, run in runs for x in known.parts([entry for _, entry in run], self.scope)
        )

    def source(self, parts: Iterable[Part]) -> Source:
        return PiecewiseSource.of(self.name, add_partition_columns(list(parts), self.families))


@dataclass(frozen=True)
class _Scoped:
    data: object
    scope: Scope


def within(data: object, scope: Scope) -> object:
    """Return data that opens only what the scope needs, if it is stored. Any other data stays as it is."""
    if isinstance(data, str | os.PathLike | list | tuple) or is_table(data):
        return _Scoped(data, scope)
    return open_parquet_dataset(data, scope) or data


def version_of(source: Source) -> int | None:
    """Return the version of the table that a source reads, if all its rows are of one."""
    versions = {part.piece.version for part in source.parts} if isinstance(source, PiecewiseSource) else set()
    return versions.pop() if len(versions) == 1 else None


def open_source(data: object, storage_options: Mapping[str, Any] | None = None) -> Source:
    """Open a path, folder, glob, URL, a list of those, or a table in memory. A source passes through."""
    found = find_source(data, storage_options)
    return found.open() if isinstance(found, Stored) else found


def find_source(data: object, storage_options: Mapping[str, Any] | None) -> Source | Stored:
    """Do as `open_source` does, but only list the files behind paths, and leave them unopened."""
    if isinstance(data, _Scoped):
        found = find_source(data.data, storage_options)
        return replace(found, scope=data.scope) if isinstance(found, Stored) else found
    if is_table(data):
        match = find_table(data, storage_options)
        return Stored(match[1].location.name, [match], [])
    if isinstance(data, Beside):
        return JoinedSource.of([open_source(table, storage_options) for table in data.tables])
    if is_lazy(data):
        raise DataError("A Dask collection cannot be read here, because it has yet to be computed.")
    if (part := open_object(data)) is not None:
        return PiecewiseSource.of(part.piece.name, [part])
    if all(hasattr(data, member) for member in _SOURCE_MEMBERS):
        return cast(Source, data)
    locations = [Location.parse(path, storage_options) for path in _paths(data)]
    others = f" and {len(locations) - 1:,} more" if len(locations) > 1 else ""
    return Stored(locations[0].name + others, *find_entries(locations, formats.STORED))


def open_object(data: object) -> Part | None:
    """Return all the rows of a table in memory, or None for anything else."""
    return next((known.open(data) for known in formats.OBJECTS if known.recognises(data)), None)


def _paths(data: object) -> list[str]:
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if not items:
        raise DataError("The list of data paths is empty.")
    if any(map(_is_features_and_labels, [data, *items])):
        raise DataError(
            "Cannot read data from a pair (X, y). Pass one table that has the target as a column, "
            "or use an estimator such as DBoostRegressor, whose fit takes X, y and eval_set."
        )
    for item in items:
        if not isinstance(item, str | os.PathLike):
            kind = f"{type(item).__module__}.{type(item).__qualname__}".removeprefix("builtins.")
            raise DataError(
                f"Cannot read data from {'a list of ' if items is data else 'an object of type '}{kind}. "
                "Pass paths or URLs of Parquet, Zarr or CSV, a pandas, Polars or Arrow table, or a 2-D array."
            )
    return [os.fsdecode(item) for item in items]


def _is_features_and_labels(data: object) -> bool:
    return isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "shape")
