"""The columns that the arrays of a Zarr store make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from dboost.errors import DataError
from dboost.storage.sources.core.buffers import arrow_type
from dboost.storage.sources.core.flat_schema import (
    MAX_LIST_LENGTH,
    LeafColumn,
    labelled_names,
    scalar_leaf,
    unreadable_leaf,
    with_column,
)
from dboost.storage.sources.zarr.grids import Grid, GridColumn, Variable

_ROW = "row"


@dataclass(frozen=True)
class Contents:
    """The arrays of a store, and the grid of rows that they share."""

    grid: Grid
    variables: Sequence[Variable]
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """This maps a dimension to the names of the features along it."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    unreadable: Mapping[str, str] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return prod(self.grid.values())


def variable_of(name: str, dimensions: Sequence[str], decoded: Any, stored: Any) -> Variable:
    """Describe an array. Its chunks are what is decoded whole, so in a Zarr shard they are the inner ones."""
    try:
        chunks = stored.chunks
    except NotImplementedError:
        chunks = [max(lengths) for lengths in stored.read_chunk_sizes]
    chunks = tuple(max(1, min(chunk, length)) for chunk, length in zip(chunks, stored.shape, strict=True))
    axes = slice(decoded.ndim)
    return Variable(name, tuple(dimensions[axes]), decoded.shape, chunks[axes], decoded.dtype)


def describe_plain(arrays: Mapping[str, Any], store_name: str) -> Contents:
    """Describe arrays whose first dimension runs along rows."""
    variables = [variable_of(name, (_ROW, *map(str, range(1, x.ndim))), x, x) for name, x in arrays.items()]
    first, *others = [variable for variable in variables if variable.shape]
    for other in others:
        if other.shape[0] != first.shape[0]:
            raise DataError(
                f"The arrays of {store_name} differ in length: {first.name!r} has {first.shape[0]} rows "
                f"but {other.name!r} has {other.shape[0]}."
            )
    return Contents({_ROW: first.shape[0]}, variables)


def describe_variables(contents: Contents) -> tuple[list[LeafColumn], dict[str, GridColumn]]:
    """Return the leaves, and where the values of each are."""
    found = [item for variable in contents.variables for item in _columns(variable, contents)]
    names = labelled_names([leaf.column for leaf, _, _ in found], [label for _, _, label in found])
    leaves, columns = [], {}
    for (leaf, column, _), name in zip(found, names, strict=True):
        left_out = leaf.column.left_out or contents.left_out.get(column.variable.name)
        leaves.append(replace(with_column(leaf, name=name, left_out=left_out), path=(name,)))
        columns[name] = replace(column, name=name)
    return leaves, columns


def _columns(variable: Variable, contents: Contents) -> Iterator[tuple[LeafColumn, GridColumn, str | None]]:
    """Yield each column with its label. An array that is the whole store has columns x0, x1, and so on."""
    name = variable.name or "x0"
    whole = GridColumn(name, variable)
    axis = variable.feature_axis(contents.grid)
    if not variable.shape:
        yield unreadable_leaf((name,), "it is a single value", is_left_out=True), whole, None
    elif reason := _why_unreadable(variable, contents):
        yield unreadable_leaf((name,), reason), whole, None
    elif variable.dtype.names:
        for key in variable.dtype.names:
            leaf = _leaf(f"{variable.name}.{key}" if variable.name else key, variable.dtype[key], variable)
            yield leaf, replace(whole, field=key), None
    elif axis is None:
        yield with_column(_leaf(name, variable.dtype, variable), parent=None), whole, None
    else:
        labels = contents.labels.get(variable.dimensions[axis])
        for index in range(variable.shape[axis]):
            leaf = _leaf(f"{name}[{index}]" if variable.name else f"x{index}", variable.dtype, variable)
            leaf = leaf if labels else replace(leaf, length=variable.shape[axis])
            yield leaf, replace(whole, feature=index), labels[index] if labels else None


def _why_unreadable(variable: Variable, contents: Contents) -> str | None:
    extra_dimensions = sum(name not in contents.grid for name in variable.dimensions)
    if extra_dimensions > (0 if variable.dtype.names else 1):
        return f"it has {len(variable.shape)} dimensions"
    if (axis := variable.feature_axis(contents.grid)) is not None and variable.shape[axis] > MAX_LIST_LENGTH:
        return f"it has {variable.shape[axis]:,} columns, and the limit is {MAX_LIST_LENGTH:,}"
    return contents.unreadable.get(variable.name)


def _leaf(name: str, dtype: Any, variable: Variable) -> LeafColumn:
    stored = arrow_type(dtype)
    leaf = unreadable_leaf((name,), f"its type is {dtype}") if stored is None else scalar_leaf(name, stored)
    return with_column(leaf, parent=variable.name or None)
