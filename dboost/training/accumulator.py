"""Filling one order of histograms from a shard's pages, on many threads."""

import threading
from dataclasses import replace

import numpy as np

from dboost.kernels.histograms import GRADIENT, HESSIAN, MOST_PAGE_ROWS, fill, flush
from dboost.kernels.intrinsics import FEATURE_STRIDE
from dboost.kernels.jit import Array
from dboost.learning.scaling import Precision, Scales
from dboost.learning.scratch import Scratch
from dboost.training.layout import Layout
from dboost.training.resources import Resources
from dboost.training.specs import HistogramOrder

_MOST_SLOTS = 4096
_MOST_REPLY_BYTES = 64 * 2**20


def capacity(layout: Layout, resources: Resources, precision: Precision) -> int:
    """How many histograms fit the budget at once."""
    packed = layout.tiles * layout.width * FEATURE_STRIDE * (8 if precision is Precision.COARSE else 16)
    size = resources.threads * (packed + layout.histogram_bytes) + layout.histogram_bytes
    affordable = resources.budget.working // 2 // (2 * size if precision is Precision.WIDE else size)
    return max(2, min(affordable, _MOST_SLOTS, _MOST_REPLY_BYTES // layout.histogram_bytes))


class Accumulator:
    """Each thread has wide cells of its own, and packed ones that are all zero again once it has finished."""

    def __init__(
        self, order: HistogramOrder, layout: Layout, outputs: int, nodes: int, name: str = "packed"
    ) -> None:
        slots, pair = len(order.nodes), () if order.scales.precision is Precision.COARSE else (2,)
        self._name, self._wide_shape = name, (slots, *layout.histogram_shape)
        self._packed_shape = (slots, layout.tiles * layout.width, FEATURE_STRIDE, *pair)
        self._offsets, self._scales = layout.offsets, (order.scales.gradient, order.scales.hessian)
        self._first_slots = np.searchsorted(order.outputs, np.arange(outputs + 1))
        self._slot_of_place = np.zeros(2 * nodes, np.uint16)
        self._slot_of_place[2 * order.nodes] = np.arange(1, slots + 1) - self._first_slots[order.outputs]
        self._cells: dict[Scratch, tuple[Array, Array, Array, Array]] = {}
        self._total: Array | None = None
        self._merging = threading.Lock()

    @property
    def histograms(self) -> Array:
        assert self._total is not None
        return self._total

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        if scratch not in self._cells:
            packed = scratch.array(self._name, self._packed_shape, np.int64)
            rows, wide = np.zeros(len(packed), np.int64), np.zeros(self._wide_shape, np.int64)
            self._cells[scratch] = packed, rows, self._offsets, wide
        lists = scratch.array("row lists", (3, MOST_PAGE_ROWS + 96), np.uint32)
        fill(
            bins,
            pairs,
            places,
            self._slot_of_place,
            self._first_slots,
            self._scales,
            lists,
            *self._cells[scratch],
        )

    def finish(self, scratch: Scratch) -> None:
        if (cells := self._cells.pop(scratch, None)) is not None:
            flush(*cells)
            with self._merging:
                self._total = (
                    cells[-1] if self._total is None else np.add(self._total, cells[-1], out=self._total)
                )


class WideAccumulator(Accumulator):
    """For weights too unequal for packed hessians: a second fill sums them in the gradients' lane."""

    def __init__(self, order: HistogramOrder, layout: Layout, outputs: int, nodes: int) -> None:
        gradients, hessians = (
            replace(order, scales=Scales(x, 0.0)) for x in (order.scales.gradient, order.scales.hessian)
        )
        super().__init__(gradients, layout, outputs, nodes)
        self._hessians = Accumulator(hessians, layout, outputs, nodes, "packed hessians")

    @property
    def histograms(self) -> Array:
        super().histograms[..., HESSIAN] = self._hessians.histograms[..., GRADIENT]
        return super().histograms

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        super().add(bins, pairs, places, scratch)
        self._hessians.add(bins, pairs[..., ::-1].copy(), places, scratch)

    def finish(self, scratch: Scratch) -> None:
        super().finish(scratch)
        self._hessians.finish(scratch)


def accumulator_for(order: HistogramOrder, layout: Layout, outputs: int, nodes: int) -> Accumulator:
    kind = WideAccumulator if order.scales.precision is Precision.WIDE else Accumulator
    return kind(order, layout, outputs, nodes)
