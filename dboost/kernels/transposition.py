"""Transposing tables of bytes, eight rows and eight columns at a time."""

from typing import Any

from llvmlite import ir
from numba import types

from dboost.kernels.intrinsics import BYTE, INT32, INT64, intrinsic
from dboost.kernels.jit import Array, helper, inline, kernel
from dboost.kernels.views import array_at

_SIDE = 8


def _emit_zip(builder: Any, vectors: list[Any], start: int, run: int) -> Any:
    """Emit 16 bytes that take turns between two vectors, `run` bytes at a time, from byte `start` of each on."""
    size = vectors[0].type.count
    order = [side * size + start + at + i for at in range(0, 8, run) for side in range(2) for i in range(run)]
    return builder.shuffle_vector(*vectors, ir.VectorType(INT32, 16)(order))


@intrinsic
def _transpose_square(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    """Transpose 8 x 8 bytes from one address to another."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def line(side: int, number: int, kind: Any) -> Any:
            start, stride = arguments[2 * side : 2 * side + 2]
            return builder.inttoptr(builder.add(start, builder.mul(stride, INT64(number))), kind.as_pointer())

        eight = ir.VectorType(BYTE, _SIDE)
        rows = [builder.load(line(0, row, eight), align=1) for row in range(_SIDE)]
        pairs = [_emit_zip(builder, rows[row : row + 2], 0, 1) for row in range(0, _SIDE, 2)]
        columns = []
        for half in 0, 8:
            quads = [_emit_zip(builder, pairs[pair : pair + 2], half, 2) for pair in (0, 2)]
            for quarter in 0, 8:
                both = builder.bitcast(_emit_zip(builder, quads, quarter, 4), ir.VectorType(INT64, 2))
                columns += [builder.extract_element(both, INT32(lane)) for lane in range(2)]
        for number, column in enumerate(columns):
            builder.store(column, line(1, number, INT64), align=1)

    return types.void(*[types.int64] * 4), generate


@helper
def transpose_at(
    source: int, source_stride: int, target: int, target_stride: int, rows: int, columns: int
) -> None:
    """Transpose bytes from one address to another. The strides are the bytes from one line to the next."""
    if min(rows, columns) < _SIDE:
        old = array_at(source, (rows, source_stride), types.uint8)
        new = array_at(target, (columns, target_stride), types.uint8)
        for column in range(columns):
            for row in range(rows):
                new[column, row] = old[row, column]
        return
    for row_start in range(0, rows, _SIDE):
        row = min(row_start, rows - _SIDE)  # The last squares overlap those before them.
        for column_start in range(0, columns, _SIDE):
            column = min(column_start, columns - _SIDE)
            old_corner = source + row * source_stride + column
            new_corner = target + column * target_stride + row
            _transpose_square(old_corner, source_stride, new_corner, target_stride)


@inline
def transpose(source: Array, target: Array, rows: int, columns: int) -> None:
    """Transpose a corner of `source` into `target`. In both, the bytes of a line must lie side by side."""
    old, new = types.int64(source.ctypes.data), types.int64(target.ctypes.data)
    transpose_at(old, source.strides[0], new, target.strides[0], rows, columns)


@kernel
def copy_by_column(tile: Array, columns: Array) -> None:
    """Copy bytes of shape (rows, width) to `columns`, of shape (width, rows)."""
    transpose(tile, columns, len(tile), len(columns))
