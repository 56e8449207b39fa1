"""The innermost loop of training: adding rows to the packed histograms of a few bundles."""

from functools import reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dboost.kernels.cells import COARSE_COUNT_SHIFT, COARSE_GRADIENT_SHIFT, COUNT_SHIFT
from dboost.kernels.intrinsics import BYTE, INT16, INT32, INT64, address_of, emit_prefetch, intrinsic

STRIP = 16
"""A *strip* is this many neighbouring bundles, whose histograms about fit the first-level cache."""
CHOSEN_STRIP = 8
"""A strip of bundles that are not neighbours has at most this many."""
BUNDLE_STRIDE = 260
"""The number of cells from one bundle's histogram to the next. At 256, equal codes would share one cache set."""

_LOOKAHEAD = 32  # How many rows ahead to prefetch. A list of rows is padded by more than that.
_TWO_WORDS, _DOUBLES = ir.VectorType(INT64, 2), ir.VectorType(ir.DoubleType(), 2)
_FLOATS = ir.VectorType(ir.FloatType(), 2)
_CELL_TYPES = {1: INT64, 2: _TWO_WORDS}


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


class _Neighbours:
    """Emits the code that finds the codes and the cells of `size` neighbouring bundles."""

    most = STRIP

    def __init__(self, builder: Any, size: int, chosen: Any) -> None:
        self.builder, self.size = builder, size
        self.offsets = [INT64(bundle) for bundle in range(size)]

    def words(self, row: Any) -> list[Any]:
        """Emit loads of the codes, eight to a word. The last word may overlap the one before."""
        starts = map(self._start, range(0, self.size, 8))
        return [_emit_word(self.builder, row, start, min(self.size, start + 8)) for start in starts]

    def code(self, words: list[Any], bundle: int) -> Any:
        word, shift = words[bundle // 8], 8 * (bundle - self._start(bundle // 8 * 8))
        return self.builder.zext(self.builder.trunc(self.builder.lshr(word, word.type(shift)), BYTE), INT64)

    def _start(self, first: int) -> int:
        return max(0, min(first, self.size - 8))


class _Chosen(_Neighbours):
    """Does the same for bundles whose ascending offsets are known only when the code runs."""

    most = CHOSEN_STRIP

    def __init__(self, builder: Any, size: int, chosen: Any) -> None:
        super().__init__(builder, size, chosen)
        self.offsets = [builder.load(builder.gep(chosen, [index])) for index in self.offsets]

    def words(self, row: Any) -> list[Any]:
        builder = self.builder
        codes = (builder.zext(builder.load(builder.gep(row, [offset])), INT64) for offset in self.offsets)
        return [reduce(builder.or_, (builder.shl(code, INT64(8 * i)) for i, code in enumerate(codes)))]


def _emit_strip(builder: Any, kind: type[_Neighbours], size: int, cell_type: Any, arguments: Any) -> None:
    """Emit the loop over rows. Loads wait for earlier stores' addresses, so each row is loaded a turn ahead."""
    cells, bins, width, rows, grad_hess, scales, count, chosen = arguments
    strip, cells = kind(builder, size, chosen), builder.bitcast(cells, cell_type.as_pointer())
    histograms = [builder.gep(cells, [builder.mul(x, INT64(BUNDLE_STRIDE))]) for x in strip.offsets]

    def row_at(index: Any, lead: int) -> Any:
        return builder.zext(builder.load(builder.gep(rows, [builder.add(index, INT64(lead))])), INT64)

    def fetch(row: Any) -> list[Any]:
        term = _emit_term(builder, builder.load(builder.gep(grad_hess, [row]), align=4), scales, cell_type)
        return [term, *strip.words(builder.gep(bins, [builder.mul(row, width)]))]

    first_turn = [row_at(INT64(0), 1), *fetch(row_at(INT64(0), 0))]
    carried = [cgutils.alloca_once_value(builder, value) for value in first_turn]
    with cgutils.for_range(builder, count) as loop:
        following, term, *words = map(builder.load, carried)
        for value, variable in zip([row_at(loop.index, 2), *fetch(following)], carried, strict=True):
            builder.store(value, variable)
        far = row_at(loop.index, _LOOKAHEAD)
        for end in strip.offsets[0], strip.offsets[-1]:  # The row's codes may lie in two cache lines.
            emit_prefetch(builder, builder.gep(bins, [builder.add(builder.mul(far, width), end)]))
        emit_prefetch(builder, builder.gep(grad_hess, [far]))
        for bundle, histogram in enumerate(histograms):
            cell = builder.gep(histogram, [strip.code(words, bundle)])
            builder.store(builder.add(builder.load(cell, align=8), term), cell, align=8)


def _strip_intrinsic(kind: type[_Neighbours]) -> Any:
    """Each size of strip and of cell gets its own unrolled loop, in a function that has all the registers."""

    def add(
        _: Any,
        cells: Any,
        words: Any,
        tile: Any,
        first: Any,
        size: Any,
        rows: Any,
        count: Any,
        grad_hess: Any,
        scales: Any,
        chosen: Any,
    ) -> Any:
        whole = types.int64
        signature = types.void(cells, whole, tile, whole, whole, rows, whole, grad_hess, scales, chosen)

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            def first_of(position: int, element: Any) -> Any:
                start = address_of(context, builder, signature.args[position], arguments[position], INT64(0))
                return builder.bitcast(start, element.as_pointer())

            factors = _DOUBLES(None)
            for lane, factor in enumerate(cgutils.unpack_tuple(builder, arguments[8])):
                factors = builder.insert_element(factors, factor, INT32(lane))
            values = [
                first_of(0, INT64),
                builder.gep(first_of(2, BYTE), [arguments[3]]),
                builder.extract_value(context.make_array(tile)(context, builder, arguments[2]).shape, 1),
                first_of(5, INT16),
                first_of(7, _FLOATS),
                factors,
                arguments[6],
                first_of(9, INT64),
            ]
            function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            case = builder.add(builder.mul(arguments[4], INT64(2)), arguments[1])
            for bundles, (lanes, cell_type) in product(range(1, kind.most + 1), _CELL_TYPES.items()):
                function = ir.Function(builder.module, function_type, builder.module.get_unique_name("strip"))
                function.linkage = "internal"
                function.attributes.add("noinline")
                inner = ir.IRBuilder(function.append_basic_block())
                _emit_strip(inner, kind, bundles, cell_type, function.args)
                inner.ret_void()
                with builder.if_then(builder.icmp_signed("==", case, INT64(2 * bundles + lanes))):
                    builder.call(function, values)

        return signature, generate

    return intrinsic(add)


add_strip = _strip_intrinsic(_Neighbours)
"""``add_strip(cells, words, tile, first, size, rows, count, grad_hess, scales, chosen)`` fills one strip.

It adds the scaled `grad_hess` of the first `count` of `rows`, which is a run of a padded list. The strip has `size`
bundles from column `first` of the (rows, width) `tile` on. Their histograms begin the flat `cells`, which have this
many `words` each.
"""
add_chosen = _strip_intrinsic(_Chosen)
"""This is like `add_strip`, but bundle i lies ``chosen[i]`` places after the first, in the tile and in `cells`."""
