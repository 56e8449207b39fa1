"""Filling one order of histograms from a shard's pages, on many threads."""

import threading
from dataclasses import replace

import numpy as np

from dboost.kernels.histograms import GRADIENT, HESSIAN, MOST_PACKED_ROWS, MOST_PAGE_ROWS, fill, flush
from dboost.kernels.intrinsics import FEATURE_STRIDE
from dboost.kernels.jit import Array
from dboost.learning.scaling import Scales
from dboost.learning.scratch import Scratch
from dboost.training.layout import Layout
from dboost.training.resources import Resources
from dboost.training.specs import HistogramOrder

_MOST_SLOTS = 4096
_MOST_REPLY_BYTES = 32 * 2**20


def capacity(layout: Layout, resources: Resources, wide_hessians: bool) -> int:
    """How many histograms fit the budget at once."""
    packed = layout.tiles * layout.width * FEATURE_STRIDE * 16
    affordable = resources.budget.working // 2 // (resources.threads * packed + 2 * layout.histogram_bytes)
    return max(2, min(affordable >> wide_hessians, _MOST_SLOTS, _MOST_REPLY_BYTES // layout.histogram_bytes))


class Accumulator:
    """Each thread adds rows to packed cells of its own, which are all zero again once it has finished."""

    def __init__(
        self, order: HistogramOrder, layout: Layout, outputs: int, nodes: int, name: str = "packed"
    ) -> None:
        self._name = name
        slots = len(order.nodes)
        self._wide = np.zeros((slots, *layout.histogram_shape), np.int64)
        self._packed_shape = (slots, layout.tiles * layout.width, FEATURE_STRIDE, 2)
        self._offsets, self._scales = layout.offsets, (order.scales.gradient, order.scales.hessian)
        self._first_slots = np.searchsorted(order.outputs, np.arange(outputs + 1))
        self._slot_of_place = np.zeros(2 * nodes, np.uint16)
        self._slot_of_place[2 * order.nodes] = np.arange(1, slots + 1) - self._first_slots[order.outputs]
        self._flushing = threading.Lock()

    @property
    def histograms(self) -> Array:
        return self._wide

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        packed, packed_rows = self._packed(scratch)
        if packed_rows.max() > (room := MOST_PACKED_ROWS - bins.shape[1]):
            self._flush(scratch, above=room)
        lists = scratch.array("row lists", (3, MOST_PAGE_ROWS + 96), np.uint16)
        fill(
            bins,
            pairs,
            places,
            self._slot_of_place,
            self._first_slots,
            self._scales,
            packed,
            packed_rows,
            lists,
        )

    def finish(self, scratch: Scratch) -> None:
        self._flush(scratch, above=0)

    def _flush(self, scratch: Scratch, above: int) -> None:
        with self._flushing:
            flush(*self._packed(scratch), above, self._offsets, self._wide)

    def _packed(self, scratch: Scratch) -> tuple[Array, Array]:
        shape = self._packed_shape
        return scratch.array(self._name, shape, np.int64), scratch.array(
            self._name + " rows", shape[:1], np.int64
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
        self._wide[..., HESSIAN] = self._hessians.histograms[..., GRADIENT]
        return self._wide

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        super().add(bins, pairs, places, scratch)
        self._hessians.add(bins, pairs[..., ::-1].copy(), places, scratch)

    def finish(self, scratch: Scratch) -> None:
        super().finish(scratch)
        self._hessians.finish(scratch)


def accumulator_for(order: HistogramOrder, layout: Layout, outputs: int, nodes: int) -> Accumulator:
    return (WideAccumulator if order.scales.wide_hessians else Accumulator)(order, layout, outputs, nodes)
