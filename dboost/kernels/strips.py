"""The innermost loop of training: adding rows to the packed histograms of a few neighbouring features."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dboost.kernels.cells import COARSE_COUNT_SHIFT, COARSE_GRADIENT_SHIFT, COUNT_SHIFT
from dboost.kernels.intrinsics import BYTE, INT16, INT32, INT64, address_of, emit_prefetch, intrinsic

STRIP = 16
"""A *strip* is this many neighbouring features, whose histograms about fit the first-level cache."""
FEATURE_STRIDE = 260
"""The number of cells from one feature's histogram to the next. At 256, equal bins would share one cache set."""

_LOOKAHEAD = 32  # How many rows ahead to prefetch. A list of rows is padded by more than that.
_TWO_WORDS, _DOUBLES = ir.VectorType(INT64, 2), ir.VectorType(ir.DoubleType(), 2)
_FLOATS = ir.VectorType(ir.FloatType(), 2)


def _emit_term(builder: Any, derivatives: Any, scales: Any, cell_type: Any) -> Any:
    """Emit the packed value that one row adds to a cell."""
    integers = builder.fptosi(builder.fmul(builder.fpext(derivatives, _DOUBLES), scales), _TWO_WORDS)
    if cell_type == _TWO_WORDS:
        return builder.add(integers, _TWO_WORDS([0, 1 << COUNT_SHIFT]))
    gradient, hessian = (builder.extract_element(integers, INT32(lane)) for lane in range(2))
    counted = builder.add(hessian, INT64(1 << COARSE_COUNT_SHIFT))
    return builder.add(builder.shl(gradient, INT64(COARSE_GRADIENT_SHIFT)), counted)


def _emit_word(builder: Any, row: Any, start: int, stop: int) -> Any:
    """Emit a load of a row's bytes from `start` to `stop`, as one little-endian integer."""
    word = ir.IntType(8 * (stop - start)).as_pointer()
    return builder.load(builder.bitcast(builder.gep(row, [INT64(start)]), word), align=1)


def _emit_strip(builder: Any, features: int, arguments: Any) -> None:
    """Emit the loop over rows. Loads wait for earlier stores' addresses, so each row is loaded a turn ahead."""
    cells, bins, width, rows, grad_hess, scales, count = arguments
    starts = [max(0, min(start, features - 8)) for start in range(0, features, 8)]

    def row_at(index: Any, lead: int) -> Any:
        return builder.zext(builder.load(builder.gep(rows, [builder.add(index, INT64(lead))])), INT64)

    def fetch(row: Any) -> list[Any]:
        first = builder.gep(bins, [builder.mul(row, width)])
        term = _emit_term(
            builder, builder.load(builder.gep(grad_hess, [row]), align=4), scales, cells.type.pointee
        )
        return [term, *(_emit_word(builder, first, start, min(features, start + 8)) for start in starts)]

    first_turn = [row_at(INT64(0), 1), *fetch(row_at(INT64(0), 0))]
    carried = [cgutils.alloca_once_value(builder, value) for value in first_turn]
    with cgutils.for_range(builder, count) as loop:
        following, term, *words = map(builder.load, carried)
        for value, variable in zip([row_at(loop.index, 2), *fetch(following)], carried, strict=True):
            builder.store(value, variable)
        far = row_at(loop.index, _LOOKAHEAD)
        for end in 0, features - 1:  # The row's bins may lie in two cache lines.
            emit_prefetch(builder, builder.gep(bins, [builder.add(builder.mul(far, width), INT64(end))]))
        emit_prefetch(builder, builder.gep(grad_hess, [far]))
        for feature in range(features):
            word, shift = words[feature // 8], 8 * (feature - starts[feature // 8])
            code = builder.zext(builder.trunc(builder.lshr(word, word.type(shift)), BYTE), INT64)
            cell = builder.gep(cells, [builder.add(code, INT64(feature * FEATURE_STRIDE))])
            builder.store(builder.add(builder.load(cell, align=8), term), cell, align=8)


@intrinsic
def add_strip(
    _: Any, cells: Any, cell: Any, tile: Any, columns: Any, rows: Any, count: Any, grad_hess: Any, scales: Any
) -> Any:
    """Add the scaled `grad_hess` of the first `count` of `rows` to the histograms of up to `STRIP` features.

    `rows` is a run of a padded list of rows. The features are from ``columns[0]`` to ``columns[1]`` of the
    (rows, width) `tile`, and their histograms start at `cell`. If `cells` has a fourth axis, a cell has two words.
    Each number of features gets its own unrolled loop, in a function of its own so that nothing else competes
    for its registers.
    """
    cell_type = _TWO_WORDS if cells.ndim == 4 else INT64
    signature = types.void(cells, types.int64, tile, columns, rows, types.int64, grad_hess, scales)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        def first_of(position: int, kind: Any) -> Any:
            start = address_of(context, builder, signature.args[position], arguments[position], INT64(0))
            return builder.bitcast(start, kind.as_pointer())

        start, stop = cgutils.unpack_tuple(builder, arguments[3])
        factors = _DOUBLES(None)
        for lane, factor in enumerate(cgutils.unpack_tuple(builder, arguments[7])):
            factors = builder.insert_element(factors, factor, INT32(lane))
        values = [
            builder.gep(first_of(0, cell_type), [arguments[1]]),
            builder.gep(first_of(2, BYTE), [start]),
            builder.extract_value(context.make_array(tile)(context, builder, arguments[2]).shape, 1),
            first_of(4, INT16),
            first_of(6, _FLOATS),
            factors,
            arguments[5],
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        for size in range(1, STRIP + 1):
            function = ir.Function(builder.module, kind, builder.module.get_unique_name("strip"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            _emit_strip(inner, size, function.args)
            inner.ret_void()
            with builder.if_then(builder.icmp_signed("==", builder.sub(stop, start), INT64(size))):
                builder.call(function, values)

    return signature, generate
