"""Filling one order of histograms from a shard's pages, on many threads."""

import threading

import numpy as np

from dboost.kernels.histograms import MOST_PACKED_ROWS, MOST_PAGE_ROWS, fill, flush
from dboost.kernels.intrinsics import FEATURE_STRIDE
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.training.layout import Layout
from dboost.training.resources import Resources
from dboost.training.specs import HistogramOrder

_MOST_SLOTS = 4096
_MOST_REPLY_BYTES = 32 * 2**20


def capacity(layout: Layout, resources: Resources) -> int:
    """How many histograms fit the budget at once."""
    packed = layout.tiles * layout.width * FEATURE_STRIDE * 16
    affordable = resources.budget.working // 2 // (resources.threads * packed + 2 * layout.histogram_bytes)
    return max(2, min(affordable, _MOST_SLOTS, _MOST_REPLY_BYTES // layout.histogram_bytes))


class Accumulator:
    """Each thread adds rows to packed cells of its own, which are all zero again once it has finished."""

    def __init__(self, order: HistogramOrder, layout: Layout, outputs: int, nodes: int) -> None:
        slots = len(order.nodes)
        self.histograms = np.zeros((slots, *layout.histogram_shape), np.int64)
        self._packed_shape = (slots, layout.tiles * layout.width, FEATURE_STRIDE, 2)
        self._offsets, self._scales = layout.offsets, (order.scales.gradient, order.scales.hessian)
        self._first_slots = np.searchsorted(order.outputs, np.arange(outputs + 1))
        self._slot_of_place = np.zeros(2 * nodes, np.uint16)
        self._slot_of_place[2 * order.nodes] = np.arange(1, slots + 1) - self._first_slots[order.outputs]
        self._flushing = threading.Lock()

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        packed, packed_rows = self._packed(scratch)
        if packed_rows.max() > (room := MOST_PACKED_ROWS - bins.shape[1]):
            self.finish(scratch, above=room)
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

    def finish(self, scratch: Scratch, above: int = 0) -> None:
        with self._flushing:
            flush(*self._packed(scratch), above, self._offsets, self.histograms)

    def _packed(self, scratch: Scratch) -> tuple[Array, Array]:
        shape = self._packed_shape
        return scratch.array("packed", shape, np.int64), scratch.array("packed rows", shape[:1], np.int64)
