"""One list of columns for parts whose schemas differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from dboost.storage.sources.core.column_types import common_type, value_type
from dboost.storage.sources.core.flat_schema import FieldPath, FlatSchema
from dboost.storage.sources.core.pieces import Part
from dboost.training.protocol.source import Column


def unify_columns(parts: Sequence[Part]) -> tuple[Column, ...]:
    """Return every column in order of first appearance. One that the parts disagree on is unreadable."""
    unified: dict[str, tuple[Column, str]] = {}
    for column, origin in _declarations(parts):
        known, known_origin = unified.setdefault(column.name, (column, origin))
        if known != column:
            merged = _merge(known, known_origin, column, origin)
            unified[column.name] = merged, origin if pa.types.is_null(known.type) else known_origin
    return tuple(column for column, _ in unified.values())


def _declarations(parts: Sequence[Part]) -> Iterator[tuple[Column, str]]:
    """Yield columns with the name of a piece that has them, visiting each layout once."""
    seen: set[FlatSchema] = set()
    shapes: dict[FieldPath, tuple[str, str]] = {}
    for part in parts:
        origin = part.piece.name
        if part.layout not in seen:
            seen.add(part.layout)
            yield from ((column, origin) for column in _checked_columns(part.layout, origin, shapes))
        yield from ((constant.column, origin) for constant in part.constants.values())


def _checked_columns(
    layout: FlatSchema, origin: str, shapes: dict[FieldPath, tuple[str, str]]
) -> Iterator[Column]:
    """Yield the layout's columns, marking those whose field had another shape in an earlier piece."""
    for leaf in layout.leaves.values():
        if pa.types.is_null(leaf.column.type) and leaf.element is None:
            yield leaf.column
            continue
        shape = "single values" if leaf.element is None else f"lists of {leaf.length}"
        known, known_origin = shapes.setdefault(leaf.path, (shape, origin))
        if known == shape:
            yield leaf.column
        else:
            reason = f"it holds {known} in {known_origin} but {shape} in {origin}"
            yield replace(leaf.column, unreadable=reason)


def _merge(known: Column, known_origin: str, column: Column, origin: str) -> Column:
    merged = replace(
        known, left_out=known.left_out or column.left_out, unreadable=known.unreadable or column.unreadable
    )
    if merged.unreadable:
        return merged
    if (column_type := common_type(known.type, column.type)) is not None:
        return replace(merged, type=column_type)
    reason = f"it is {value_type(known.type)} in {known_origin} but {value_type(column.type)} in {origin}"
    return replace(merged, unreadable=reason)
