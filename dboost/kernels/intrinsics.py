"""The few machine operations that Numba does not offer. Indices count from an array's first element."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, typeof, types
from numba.core import cgutils

intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

BYTE, INT16, INT32, INT64 = map(ir.IntType, (8, 16, 32, 64))


def address_of(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _bit_cast(source: Any, target: Any) -> Any:
    def typer(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typer)


float_bits = _bit_cast(types.float64, types.int64)
float32_bits = _bit_cast(types.float32, types.int32)
bits_float = _bit_cast(types.int64, types.float64)


@intrinsic
def floor32(_: Any, value: Any) -> Any:
    """Round a float32 down. A card has no `np.floor`, and on the CPU `math.floor` gives an integer."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        single = ir.FloatType()
        function = builder.module.declare_intrinsic("llvm.floor", [single], ir.FunctionType(single, [single]))
        return builder.call(function, arguments)

    return types.float32(types.float32), generate


def emit_prefetch(builder: Any, address: Any) -> None:
    address = builder.bitcast(address, BYTE.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], signature)
    builder.call(function, [address, INT32(0), INT32(3), INT32(1)])


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for an element's cache line. The index may lie outside the array."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        emit_prefetch(builder, address_of(context, builder, array, *arguments))

    return types.void(array, types.int64), generate


@intrinsic
def zero_as_wide_as(_: Any, array: Any) -> Any:
    """Return 0 as an integer of the width of an array's floats. Counting comparisons in it needs no shuffles."""
    integer = types.Integer.from_bitwidth(array.dtype.bitwidth)
    return integer(array), lambda context, *_: context.get_constant(integer, 0)


@intrinsic
def count_below(_: Any, array: Any, start: Any, value: Any) -> Any:
    """Count how many of the 16 floats from `start` on are below `value`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_value_type(array.dtype), 16)
        address = builder.bitcast(address_of(context, builder, array, *arguments[:2]), vector.as_pointer())
        first = builder.insert_element(ir.Constant(vector, None), arguments[2], INT32(0))
        values = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(INT32, 16), None))
        below = builder.fcmp_ordered("<", builder.load(address, align=4), values)
        return builder.zext(builder.ctpop(builder.bitcast(below, INT16)), INT64)

    return types.int64(array, types.int64, array.dtype), generate


def _atomic(operation: str) -> Any:
    def typer(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            address = address_of(context, builder, array, *arguments[:2])
            return builder.atomic_rmw(operation, address, arguments[2], "monotonic")

        return array.dtype(array, types.int64, array.dtype), generate

    return intrinsic(typer)


atomic_add, atomic_max = _atomic("add"), _atomic("max")
"""These take an integer array that threads share, an index and a value. They return what the element was before."""


@intrinsic
def permute_bytes(_: Any, source: Any, start: Any, orders: Any, order: Any, target: Any, at: Any) -> Any:
    """Copy 16 bytes from ``source[start:]`` to ``target[at:]``, in the order that ``orders[order:]`` gives."""
    vector = ir.VectorType(BYTE, 16)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        old, positions, new = (
            builder.bitcast(address_of(context, builder, kind, *arguments[i : i + 2]), vector.as_pointer())
            for i, kind in ((0, source), (2, orders), (4, target))
        )
        values, indices, result = builder.load(old, align=1), builder.load(positions, align=1), vector(None)
        for lane in map(INT32, range(16)):  # LLVM makes one shuffle of these.
            value = builder.extract_element(values, builder.extract_element(indices, lane))
            result = builder.insert_element(result, value, lane)
        builder.store(result, new, align=1)

    return types.void(source, types.int64, orders, types.int64, target, types.int64), generate


@intrinsic
def add_eight(_: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    """Add the eight int64 of ``source[start:]`` to those of ``target[at:]``."""
    vector = ir.VectorType(INT64, 8)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        terms, sums = (
            builder.bitcast(address_of(context, builder, kind, *arguments[i : i + 2]), vector.as_pointer())
            for i, kind in ((0, source), (2, target))
        )
        builder.store(builder.add(builder.load(terms, align=8), builder.load(sums, align=8)), sums, align=8)

    return types.void(source, types.int64, target, types.int64), generate


def kernel_address(function: Any, *examples: Any) -> int:
    """Compile a kernel for arguments like these, and return the address that `call_kernel` takes."""
    compiled = function.get_compile_result(types.void(*map(typeof, examples)))
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call_kernel(_: Any, address: Any, values: Any) -> Any:
    """Call a kernel that returns nothing, with a tuple of values of the very types that it was compiled for."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        kinds, convention = list(values), context.call_conv
        function = builder.inttoptr(
            arguments[0], convention.get_function_type(types.none, kinds).as_pointer()
        )
        convention.call_function(
            builder, function, types.none, kinds, cgutils.unpack_tuple(builder, arguments[1])
        )

    return types.void(types.int64, values), generate
