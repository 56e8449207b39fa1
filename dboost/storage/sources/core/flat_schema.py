"""Which flat columns a stored Arrow schema holds, and where each one is."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dboost.errors import DataError
from dboost.storage.sources.core import lists
from dboost.storage.sources.core.column_types import flat_type
from dboost.training.protocol.source import Column

FieldPath = tuple[str, ...]
"""A field path is a top-level field's name, then the names of the struct fields to descend through."""

NOT_STORED: FieldPath = ()
"""This is the path of a column that a table declares and a piece lacks. Its values are missing."""

LengthFinder = Callable[[FieldPath], int]
"""Gives the length of the first list at a path that has any elements, or 0."""

MOST_COLUMNS = 250_000
MAX_LIST_LENGTH = 100_000
MOST_NESTING = 32
PANDAS_INDEX = "it is the pandas index"
_SPARK_METADATA = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class LeafColumn:
    """A flat column of a nested schema. If `path` leads to lists of `length`, it is their `element`."""

    column: Column
    path: FieldPath
    element: int | None = None
    length: int = 1


@dataclass(frozen=True, eq=False)
class FlatSchema:
    """The leaves of a piece by name. Pieces with the same schema share one."""

    leaves: Mapping[str, LeafColumn]

    @classmethod
    def of(cls, leaves: Iterable[LeafColumn], piece_name: str) -> "FlatSchema":
        by_name: dict[str, LeafColumn] = {}
        for leaf in leaves:
            if by_name.setdefault(leaf.column.name, leaf) is not leaf:
                raise DataError(f"Two columns of {piece_name} are named {leaf.column.name!r}. Rename one.")
        check_width(len(by_name), piece_name)
        return cls(by_name)


def check_width(columns: int, piece_name: str) -> None:
    if columns > MOST_COLUMNS:
        raise DataError(f"There are more than {MOST_COLUMNS:,} columns in {piece_name}, which is the limit.")


def describe_schema(schema: pa.Schema, find_length: LengthFinder) -> list[LeafColumn]:
    """Return the leaves of a schema, with what pandas and Spark noted about them."""
    index_names = pandas_index_names(schema)
    labels = spark_labels(schema)
    leaves = []
    for field in schema:
        found = list(_describe(field.type, (field.name,), find_length))
        if field.name in index_names:
            found = [with_column(leaf, left_out=PANDAS_INDEX) for leaf in found]
        leaves += found
        if len(leaves) > MOST_COLUMNS:
            return leaves  # They are already too many for a layout.
    wanted = [labels.get((leaf.path[0], leaf.element)) for leaf in leaves]
    names = labelled_names([leaf.column for leaf in leaves], wanted)
    pairs = zip(leaves, names, strict=True)
    return [leaf if name == leaf.column.name else with_column(leaf, name=name) for leaf, name in pairs]


def scalar_leaf(name: str, stored: pa.DataType) -> LeafColumn:
    """Return the leaf of a top-level field that is not nested."""
    return next(_describe(stored, (name,), lambda path: 0))


def unreadable_leaf(path: FieldPath, reason: str, is_left_out: bool = False) -> LeafColumn:
    """Return a leaf that stops a job which uses it. A job uses one that is left out only by naming it."""
    left_out = reason if is_left_out else None
    return LeafColumn(Column(".".join(path), pa.null(), _parent(path), left_out, reason), path)


def with_column(leaf: LeafColumn, **changes: str | None) -> LeafColumn:
    return replace(leaf, column=replace(leaf.column, **changes))  # type: ignore[arg-type]


def labelled_names(columns: Sequence[Column], labels: Sequence[str | None]) -> list[str]:
    """Name elements by their writer's labels: ``label``, or ``parent[label]`` where that is ambiguous."""
    uses = Counter([*(column.name for column in columns), *{column.parent for column in columns}, *labels])
    uses_in_parent = Counter((column.parent, label) for column, label in zip(columns, labels, strict=True))

    def name(column: Column, label: str | None) -> str:
        if label is None or uses_in_parent[column.parent, label] > 1:
            return column.name
        return label if uses[label] == 1 else f"{column.parent}[{label}]"

    return [name(column, label) for column, label in zip(columns, labels, strict=True)]


def pandas_index_names(schema: pa.Schema) -> frozenset[str]:
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    # These two names mark an index even where a later tool has dropped pandas' notes.
    reserved = [name for name in schema.names if name.startswith(("__index_level_", "__null_dask_index__"))]
    return frozenset(name for name in [*noted, *reserved] if isinstance(name, str))


def spark_labels(schema: pa.Schema) -> dict[tuple[str, int | None], str]:
    """Return the names of Spark's vector elements, by column and position."""
    text = (schema.metadata or {}).get(_SPARK_METADATA, b"")
    if b"ml_attr" not in text:
        return {}
    return {
        (field["name"], attribute["idx"]): attribute["name"]
        for field in json.loads(text)["fields"]
        for attributes in field.get("metadata", {}).get("ml_attr", {}).get("attrs", {}).values()
        for attribute in attributes
        if "name" in attribute
    }


def _parent(path: FieldPath) -> str | None:
    return path[0] if len(path) > 1 else None


def _describe(stored: pa.DataType, path: FieldPath, find_length: LengthFinder) -> Iterator[LeafColumn]:
    if isinstance(stored, pa.BaseExtensionType):
        stored = stored.storage_type
    if (column_type := flat_type(stored)) is not None:
        yield LeafColumn(Column(".".join(path), column_type, _parent(path)), path)
    elif (element_type := lists.element_type(stored)) is not None:
        yield from _describe_list(stored, flat_type(element_type), path, find_length)
    elif pa.types.is_struct(stored) and len(path) > MOST_NESTING:
        yield unreadable_leaf(path, f"it nests more than {MOST_NESTING} structs, which is the limit")
    elif pa.types.is_struct(stored):
        for field in stored:
            yield from _describe(field.type, (*path, field.name), find_length)
    else:
        yield unreadable_leaf(path, "it is a map" if pa.types.is_map(stored) else f"its type is {stored}")


def _describe_list(
    stored: pa.DataType, column_type: pa.DataType | None, path: FieldPath, find_length: LengthFinder
) -> Iterator[LeafColumn]:
    if column_type is None:
        yield unreadable_leaf(path, "it is a list of nested values")
        return
    name = ".".join(path)
    length = stored.list_size if pa.types.is_fixed_size_list(stored) else find_length(path)
    if length == 0:
        yield unreadable_leaf(path, "its lists are all empty", is_left_out=True)
    elif length > MAX_LIST_LENGTH:
        reason = f"its lists have {length:,} elements, and the limit is {MAX_LIST_LENGTH:,}"
        yield unreadable_leaf(path, reason)
    else:
        for element in range(length):
            yield LeafColumn(Column(f"{name}[{element}]", column_type, path[0]), path, element, length)
