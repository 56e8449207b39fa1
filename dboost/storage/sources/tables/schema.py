"""Reading files by their table's schema. A file may have more columns, fewer, other types, or other names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from dboost.storage.sources.core import flat_schema
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, LeafColumn
from dboost.storage.sources.parquet.statistics import fields_of

_LeavesByField = dict[FieldPath, list[LeafColumn]]


@dataclass(frozen=True)
class TableSchema:
    """A table's columns, and how each is known in a file: by its id if both have one, and otherwise by name."""

    declared: pa.Schema
    by_name: Mapping[FieldPath, FieldPath]
    """This maps a path in a file, in lower case, to the declared path. Names match in any case, as in Spark."""
    by_id: Mapping[int, FieldPath]
    is_mapped: bool
    """Whether a column can be renamed or dropped while the files stay as they are."""

    def paths_in(self, stored: pa.Schema) -> dict[FieldPath, FieldPath]:
        """Map the path of each field of a file to its declared path, if it has one."""
        found = {}
        for path, field in fields_of(stored):
            number = field_id(field) if self.by_id else None
            if declared := self.by_name.get(lower_case(path)) if number is None else self.by_id.get(number):
                found[path] = declared
        return found


def field_id(field: pa.Field) -> int | None:
    number = int((field.metadata or {}).get(b"PARQUET:field_id", -1))
    return number if number >= 0 else None


def conform_layouts(
    layouts: Iterable[FlatSchema],
    schema: pa.Schema,
    table_name: str,
    paths: Mapping[FlatSchema, Mapping[FieldPath, FieldPath]],
) -> dict[FlatSchema, FlatSchema]:
    """Map each file's layout to one that has the schema's columns, in the schema's order and types.

    `paths` says for each layout which declared field each of its own is.
    """
    # A schema does not say how long its lists are. With a length of 1, each field has one leaf.
    declared = flat_schema.describe_schema(schema, lambda path: 1)
    stored = {x: _stored_leaves(x, declared, paths[x]) for x in dict.fromkeys(layouts)}
    in_any_file = {leaf.path: [leaf] for leaf in flat_schema.describe_schema(schema, lambda path: 0)}
    for fields in stored.values():
        in_any_file |= fields
    missing = {
        path: [LeafColumn(x.column, flat_schema.NOT_STORED) for x in leaves]
        for path, leaves in in_any_file.items()
    }
    return {
        layout: FlatSchema.of((leaf for leaves in (missing | fields).values() for leaf in leaves), table_name)
        for layout, fields in stored.items()
    }


def _stored_leaves(
    layout: FlatSchema, declared: list[LeafColumn], paths: Mapping[FieldPath, FieldPath]
) -> _LeavesByField:
    """Return the leaves that hold values of a declared field."""
    by_path = {leaf.path: leaf for leaf in declared}
    fields: _LeavesByField = {}
    for leaf in layout.leaves.values():
        wanted = by_path.get(paths.get(leaf.path, ()))
        column = leaf.column
        holds_no_values = pa.types.is_null(column.type) and (column.left_out or not column.unreadable)
        if wanted and not holds_no_values:
            fields.setdefault(wanted.path, []).append(_as_declared(leaf, wanted))
    return fields


def _as_declared(leaf: LeafColumn, declared: LeafColumn) -> LeafColumn:
    if lower_case(leaf.path) != lower_case(declared.path):
        name = ".".join(declared.path) + ("" if leaf.element is None else f"[{leaf.element}]")
        leaf = flat_schema.with_column(leaf, name=name, parent=declared.column.parent)
    if leaf.column.unreadable or declared.column.unreadable:
        return leaf
    if leaf.element is None:
        return replace(leaf, column=replace(declared.column, left_out=leaf.column.left_out))
    return replace(leaf, column=replace(leaf.column, type=declared.column.type))


def lower_case(path: FieldPath) -> FieldPath:
    return tuple(name.lower() for name in path)
