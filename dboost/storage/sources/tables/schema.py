"""Reading files by their table's schema. A file may have more columns, fewer, or other types."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from dboost.storage.sources.core import flat_schema
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema, LeafColumn

_LeavesByField = dict[FieldPath, list[LeafColumn]]


def conform_layouts(
    layouts: Iterable[FlatSchema], schema: pa.Schema, table_name: str
) -> dict[FlatSchema, FlatSchema]:
    """Map each file's layout to one that has the schema's columns, in the schema's order and types."""
    # A schema does not say how long its lists are. With a length of 1, each field has one leaf.
    declared = flat_schema.describe_schema(schema, lambda path: 1)
    stored = {layout: _stored_leaves(layout, declared) for layout in dict.fromkeys(layouts)}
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


def _stored_leaves(layout: FlatSchema, declared: list[LeafColumn]) -> _LeavesByField:
    """Return the leaves that hold values of a declared field. Names match in any case, as in Spark."""
    by_path = {_lower_case(leaf.path): leaf for leaf in declared}
    fields: _LeavesByField = {}
    for leaf in layout.leaves.values():
        wanted = by_path.get(_lower_case(leaf.path))
        column = leaf.column
        holds_no_values = pa.types.is_null(column.type) and (column.left_out or not column.unreadable)
        if wanted and not holds_no_values:
            fields.setdefault(wanted.path, []).append(_as_declared(leaf, wanted))
    return fields


def _as_declared(leaf: LeafColumn, declared: LeafColumn) -> LeafColumn:
    if leaf.column.unreadable or declared.column.unreadable:
        return leaf
    if leaf.element is None:
        return replace(leaf, column=replace(declared.column, left_out=leaf.column.left_out))
    return replace(leaf, column=replace(leaf.column, type=declared.column.type))


def _lower_case(path: FieldPath) -> FieldPath:
    return tuple(name.lower() for name in path)
