"""The few machine operations that Numba has no spelling for. Indices count from an array's first element."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_INT64, 2)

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


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line. The index may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), _BYTE.as_pointer())
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.int64), generate


def _row_adder(features: int) -> Any:
    """Make ``add(cells, cell, bins, position, first, second)``, unrolled over this many features.

    It reads the bins as one little-endian word. If `cells` has a fourth axis, it adds both integers to each
    feature's cell as one 128-bit vector, and otherwise only the first.
    """

    def typer(_: Any, cells: Any, cell: Any, bins: Any, position: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            term = arguments[4]
            if cells.ndim == 4:
                term = builder.insert_element(ir.Constant(_PAIR, None), term, _INT32(0))
                term = builder.insert_element(term, arguments[5], _INT32(1))
            base = _address(context, builder, cells, arguments[0], _INT64(0))
            base = builder.gep(builder.bitcast(base, term.type.as_pointer()), [arguments[1]])
            source = _address(context, builder, bins, arguments[2], arguments[3])
            word = builder.load(builder.bitcast(source, ir.IntType(8 * features).as_pointer()), align=1)
            for feature in range(features):
                byte = builder.trunc(builder.lshr(word, word.type(8 * feature)), _BYTE)
                index = builder.add(builder.zext(byte, _INT64), _INT64(feature * FEATURE_STRIDE))
                target = builder.gep(base, [index])
                builder.store(builder.add(builder.load(target, align=8), term), target, align=8)

        return types.void(cells, types.int64, bins, types.int64, types.int64, types.int64), generate

    return intrinsic(typer)


add_to_8, add_to_4, add_to_2, add_to_1 = (_row_adder(features) for features in (8, 4, 2, 1))
