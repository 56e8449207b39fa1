"""The few machine operations that Numba has no spelling for. Indices count from an array's first element."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_BYTE, _INT16, _INT32, _INT64 = map(ir.IntType, (8, 16, 32, 64))
_PAIR = ir.VectorType(_INT64, 2)

STRIP = 16
"""The histograms of this many features about fit the first-level cache."""
LOOKAHEAD = 24
"""How many rows ahead `add_strip` reads, to prefetch."""
FEATURE_STRIDE = 260
"""Cells from one feature's histogram to the next. At 256, equal bins would all share one cache set."""


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _bit_cast(source: Any, target: Any) -> Any:
    def typer(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


float_bits = _bit_cast(types.float64, types.int64)
bits_float = _bit_cast(types.int64, types.float64)


def _emit_prefetch(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, _BYTE.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
    builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line. The index may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        _emit_prefetch(builder, _address(context, builder, array, *arguments))

    return types.void(array, types.int64), generate


@intrinsic
def count_below(_: Any, array: Any, start: Any, value: Any) -> Any:
    """How many of the 16 float64 from `start` on are below `value`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), 16)
        address = builder.bitcast(_address(context, builder, array, *arguments[:2]), vector.as_pointer())
        first = builder.insert_element(ir.Constant(vector, None), arguments[2], _INT32(0))
        values = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, 16), None))
        below = builder.fcmp_ordered("<", builder.load(address, align=8), values)
        return builder.zext(builder.ctpop(builder.bitcast(below, _INT16)), _INT64)

    return types.int64(array, types.int64, types.float64), generate


def _emit_strip(
    builder: Any, features: int, cells: Any, bins: Any, width: Any, rows: Any, terms: Any, count: Any
) -> None:
    with cgutils.for_range(builder, count) as loop:
        here, ahead = (
            builder.gep(
                bins,
                [
                    builder.mul(
                        builder.zext(builder.trunc(builder.load(builder.gep(rows, [index])), _INT16), _INT64),
                        width,
                    )
                ],
            )
            for index in (loop.index, builder.add(loop.index, _INT64(LOOKAHEAD)))
        )
        _emit_prefetch(builder, builder.gep(ahead, [_INT64(features - 1)]))
        term = builder.load(builder.gep(terms, [loop.index]), align=8)
        # All loads of bins come first, because a load waits for the addresses of earlier stores.
        pointers = (
            builder.bitcast(
                builder.gep(here, [_INT64(start)]), ir.IntType(8 * min(4, features - start)).as_pointer()
            )
            for start in range(0, features, 4)
        )
        words = [builder.load(pointer, align=1) for pointer in pointers]  # Little-endian.
        for feature in range(features):
            word = words[feature // 4]
            code = builder.zext(builder.trunc(builder.lshr(word, word.type(feature % 4 * 8)), _BYTE), _INT64)
            cell = builder.gep(cells, [builder.add(code, _INT64(feature * FEATURE_STRIDE))])
            builder.store(builder.add(builder.load(cell, align=8), term), cell, align=8)


@intrinsic
def add_strip(
    _: Any, cells: Any, cell: Any, tile: Any, column: Any, features: Any, rows: Any, terms: Any, count: Any
) -> Any:
    """Add each of `count` terms to its row's cell in the histograms of up to `STRIP` features.

    A row's number is the low 16 bits of its entry.
    The features start at `column` of the (rows, width) `tile`, and their histograms at `cell`. If `cells` has a
    fourth axis, a term is a pair, added as one 128-bit vector. Each number of features gets its own unrolled
    loop, in a function of its own so that nothing else competes for its registers.
    """
    term = (_PAIR if cells.ndim == 4 else _INT64).as_pointer()

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        first_cell, first_term = (
            builder.bitcast(_address(context, builder, kind, array, _INT64(0)), term)
            for kind, array in ((cells, arguments[0]), (terms, arguments[6]))
        )
        values = [
            builder.gep(first_cell, [arguments[1]]),
            _address(context, builder, tile, arguments[2], arguments[3]),
            builder.extract_value(context.make_array(tile)(context, builder, arguments[2]).shape, 1),
            _address(context, builder, rows, arguments[5], _INT64(0)),
            first_term,
            arguments[7],
        ]
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        for size in range(1, STRIP + 1):
            function = ir.Function(builder.module, signature, builder.module.get_unique_name("strip"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            _emit_strip(inner, size, *function.args)
            inner.ret_void()
            with builder.if_then(builder.icmp_signed("==", arguments[4], _INT64(size))):
                builder.call(function, values)

    return types.void(cells, types.int64, tile, types.int64, types.int64, rows, terms, types.int64), generate
