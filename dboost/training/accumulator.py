"""Filling one order of histograms from a shard's pages, on many threads."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dboost.kernels.histograms import GRADIENT, HESSIAN, MOST_PAGE_ROWS, Cells, drain, fill
from dboost.kernels.jit import Array
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, Packed, Wide, in_turn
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


class Replies:
    """One fit's reply cells, valid until its next pass. They are reused if small, to save their page faults."""

    def __init__(self, resources: Resources) -> None:
        self._most_bytes = resources.budget.working // 16 // resources.threads
        self._buffers = defaultdict[Scratch, Scratch](Scratch)

    def empty(self, thread: Scratch, name: str, shape: tuple[int, ...]) -> Array:
        if 8 * math.prod(shape) > self._most_bytes:
            return np.empty(shape, np.int64)
        return self._buffers[thread].array(name, shape, np.int64)


class Accumulator:
    """Each thread has wide cells of its own, and packed ones that are all zero again once it has finished."""

    def __init__(
        self,
        order: HistogramOrder,
        layout: Layout,
        outputs: int,
        nodes: int,
        replies: Replies,
        name: str = "packed",
    ) -> None:
        slots, pair = len(order.nodes), () if order.scales.precision is Precision.COARSE else (2,)
        self._replies = replies
        self._name, self._wide_shape = name, (slots, *layout.histogram_shape)
        self._packed_shape = (slots, layout.tiles * layout.width, FEATURE_STRIDE, *pair)
        self._offsets, self._scales = layout.offsets, (order.scales.gradient, order.scales.hessian)
        self._first_slots = np.searchsorted(order.outputs, np.arange(outputs + 1))
        self._slot_of_place = np.zeros(2 * nodes, np.uint16)
        self._slot_of_place[2 * order.nodes] = np.arange(1, slots + 1) - self._first_slots[order.outputs]
        self._cells: dict[Scratch, Cells] = {}
        self._parts: list[Packed | Wide] = []

    @property
    def histograms(self) -> Histograms:
        """Of the threads that have finished."""
        return Histograms(self._wide_shape, tuple(self._parts))

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        if scratch not in self._cells:
            packed = scratch.array(self._name, self._packed_shape, np.int64)
            wide = self._replies.empty(scratch, self._name, self._wide_shape)
            rows, flushed = np.zeros(len(packed), np.int64), np.zeros(len(packed), bool)
            self._cells[scratch] = Cells(packed, rows, flushed, wide, self._offsets)
        lists = scratch.array("row lists", (3, MOST_PAGE_ROWS + 96), np.uint32)
        slots = self._slot_of_place, self._first_slots
        fill(bins, pairs, places, *slots, self._scales, lists, self._cells[scratch])

    def finish(self, scratch: Scratch) -> None:
        if (cells := self._cells.pop(scratch, None)) is None:
            return
        narrow, wide = (np.flatnonzero(cells.flushed == flushed).tolist() for flushed in (False, True))
        shape = len(narrow), self._wide_shape[1], *self._packed_shape[3:]
        drain(cells, words := self._replies.empty(scratch, f"{self._name} words", shape))
        self._parts += Packed(in_turn(narrow), words), Wide({slot: slot for slot in wide}, cells.wide)


class WideAccumulator(Accumulator):
    """For weights too unequal for packed hessians: a second fill sums them in the gradients' lane."""

    def __init__(
        self, order: HistogramOrder, layout: Layout, outputs: int, nodes: int, replies: Replies
    ) -> None:
        gradients, hessians = (
            replace(order, scales=Scales(x, 0.0)) for x in (order.scales.gradient, order.scales.hessian)
        )
        super().__init__(gradients, layout, outputs, nodes, replies)
        self._hessians = Accumulator(hessians, layout, outputs, nodes, replies, "packed hessians")

    @property
    def histograms(self) -> Histograms:
        cells = super().histograms.summed()
        cells[..., HESSIAN] = self._hessians.histograms.summed()[..., GRADIENT]
        return Histograms.of(cells)

    def add(self, bins: Array, pairs: Array, places: Array, scratch: Scratch) -> None:
        super().add(bins, pairs, places, scratch)
        self._hessians.add(bins, pairs[..., ::-1].copy(), places, scratch)

    def finish(self, scratch: Scratch) -> None:
        super().finish(scratch)
        self._hessians.finish(scratch)


def accumulator_for(
    order: HistogramOrder, layout: Layout, outputs: int, nodes: int, replies: Replies
) -> Accumulator:
    kind = WideAccumulator if order.scales.precision is Precision.WIDE else Accumulator
    return kind(order, layout, outputs, nodes, replies)
