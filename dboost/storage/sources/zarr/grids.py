"""Chunked arrays seen as columns, with one row for each cell of a grid. A table's grid has one dimension."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dboost.storage.sources.core.batches import Batches
from dboost.storage.sources.core.buffers import from_numpy, matrix_columns

Grid = Mapping[str, int]
"""A grid gives the length of each dimension that rows run along, the outermost first."""

_TEXT_OBJECT_BYTES = 96


@dataclass(frozen=True)
class Variable:
    """A stored array. At most one of its dimensions lies outside the grid, and runs along features."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def value_bytes(self) -> int:
        return _TEXT_OBJECT_BYTES if self.dtype.kind in "OT" else self.dtype.itemsize

    def feature_axis(self, grid: Grid) -> int | None:
        return next((axis for axis, name in enumerate(self.dimensions) if name not in grid), None)

    def chunk_length(self, dimension: str) -> int:
        return self.chunks[self.dimensions.index(dimension)] if dimension in self.dimensions else 1


@dataclass(frozen=True)
class GridColumn:
    """Says where a column's values are: in which array, at which feature, and in which structured field."""

    name: str
    variable: Variable
    feature: int = 0
    field: str | None = None


@dataclass(frozen=True)
class Band:
    """Columns of one variable that are decoded together, a window of rows at a time."""

    grid: Grid
    columns: Sequence[GridColumn]
    window_rows: int

    @property
    def variable(self) -> Variable:
        return self.columns[0].variable

    @property
    def features(self) -> range:
        features = [column.feature for column in self.columns]
        return range(min(features), max(features) + 1)

    @property
    def window_bytes(self) -> int:
        return self.window_rows * len(self.features) * self.variable.value_bytes

    def read(self, array: Any, start: int, stop: int, batch_rows: int) -> Batches:
        """Yield these rows from `array`, which is the variable and takes a tuple of slices."""
        for first_row, box in self._windows(start, stop):
            matrix = self._load(array, box)[max(0, start - first_row) : stop - first_row]
            # Equal batches leave no sliver at the end of each window.
            for rows in np.array_split(matrix, -(-len(matrix) // batch_rows)):
                yield self._batch(rows, is_view=len(rows) < len(matrix))
            del matrix, rows

    def _windows(self, start: int, stop: int) -> Iterator[tuple[int, dict[str, slice]]]:
        """Yield each window's first row and its slices of the grid. Windows end where chunks do."""
        names, shape = list(self.grid), list(self.grid.values())
        axis = next(axis for axis in range(len(shape)) if prod(shape[axis + 1 :]) <= self.window_rows)
        stride = prod(shape[axis + 1 :])
        step, chunk = self.window_rows // stride, self.variable.chunk_length(names[axis])
        step -= step % chunk if step > chunk else 0
        row = start - start % stride
        while row < stop:
            corner = [int(index) for index in np.unravel_index(row, shape)]
            count = min(step - corner[axis] % step, shape[axis] - corner[axis], -((row - stop) // stride))
            sides = [1] * axis + [count, *shape[axis + 1 :]]
            box = {name: slice(at, at + side) for name, at, side in zip(names, corner, sides, strict=True)}
            yield row, box
            row += count * stride

    def _load(self, array: Any, box: dict[str, slice]) -> NDArray[Any]:
        """Return shape (rows, features), repeating values along the dimensions that the variable lacks."""
        dimensions, features = self.variable.dimensions, self.features
        key = tuple(box.get(name, slice(features.start, features.stop)) for name in dimensions)
        order = [dimensions.index(name) for name in box if name in dimensions]
        order += [axis for axis in range(len(dimensions)) if axis not in order]
        sides = {name: side.stop - side.start for name, side in box.items()}
        own_sides = [side if name in dimensions else 1 for name, side in sides.items()]
        values = np.asarray(array[key]).transpose(order).reshape(*own_sides, len(features))
        return np.broadcast_to(values, (*sides.values(), len(features))).reshape(-1, len(features))

    def _batch(self, matrix: NDArray[Any], is_view: bool) -> pa.RecordBatch:
        if is_view and matrix.strides[0] == matrix.itemsize:
            # A view would keep its whole window alive while the next one is decoded.
            matrix = matrix.copy(order="F")
        first = self.features.start
        if self.variable.dtype.names:
            arrays = [from_numpy(matrix[:, column.feature - first][column.field]) for column in self.columns]
        else:
            arrays = matrix_columns(matrix, [column.feature - first for column in self.columns])
        return pa.RecordBatch.from_arrays(arrays, [column.name for column in self.columns])


def plan_bands(grid: Grid, columns: Sequence[GridColumn], batch_rows: int, budget: int) -> list[Band]:
    """Group columns so that each chunk that holds any of them is in one band, and other chunks in none."""
    by_variable: dict[str, list[GridColumn]] = {}
    for column in columns:
        by_variable.setdefault(column.variable.name, []).append(column)
    return [band for group in by_variable.values() for band in _bands(grid, group, batch_rows, budget)]


def _bands(grid: Grid, columns: Sequence[GridColumn], batch_rows: int, budget: int) -> Iterator[Band]:
    variable = columns[0].variable
    axis = variable.feature_axis(grid)
    chunk_width = 1 if axis is None else variable.chunks[axis]
    row_bytes = chunk_width * variable.value_bytes
    window_rows = _window_rows(grid, variable, batch_rows, budget // row_bytes)
    most_chunks = max(1, budget // (window_rows * row_bytes))
    run: list[GridColumn] = []
    for column in sorted(columns, key=lambda column: column.feature):
        chunk = column.feature // chunk_width
        if run and (
            chunk > run[-1].feature // chunk_width + 1 or chunk >= run[0].feature // chunk_width + most_chunks
        ):
            yield Band(grid, run, window_rows)
            run = []
        run.append(column)
    yield Band(grid, run, window_rows)


def _window_rows(grid: Grid, variable: Variable, batch_rows: int, affordable_rows: int) -> int:
    """Take whole layers of chunks where they fit, so that each is decoded once, and at least one chunk."""
    outermost, *others = grid
    layer_rows = variable.chunk_length(outermost) * prod(grid[name] for name in others)
    wanted = layer_rows * max(1, batch_rows // layer_rows)
    return min(wanted, max(affordable_rows, prod(map(variable.chunk_length, grid))))
