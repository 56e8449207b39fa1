"""Filling one order of histograms from a shard's pages, on many threads."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dboost.kernels.cells import GRADIENT, HESSIAN
from dboost.kernels.histograms import MOST_PAGE_ROWS, Cells, drain, fill
from dboost.kernels.jit import Array
from dboost.kernels.sparse import add_zeros, fill_sparse
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Precision, Scales
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.protocol.resources import Resources

_MOST_SLOTS = 4096
_MOST_REPLY_BYTES = 64 * 2**20


class Replies:
    """One fit's reply cells, valid until its next pass. They are reused if small, to save their page faults."""

    def __init__(self, resources: Resources) -> None:
        self._most_bytes = resources.budget.working // 16 // resources.threads
        self._buffers = defaultdict[Scratch, Scratch](Scratch)

    def empty(self, thread: Scratch, name: str, shape: tuple[int, ...]) -> Array:
        if 8 * math.prod(shape) > self._most_bytes:
            return np.empty(shape, np.int64)
        return self._buffers[thread].array(name, shape, np.int64)


class Accumulator(ABC):
    """Each thread adds its pages to cells of its own, and then finishes."""

    def __init__(
        self, order: HistogramRequest, layout: BinLayout, outputs: int, nodes: int, replies: Replies
    ) -> None:
        self._layout, self._replies = layout, replies
        self._shape = len(order.nodes), *layout.histogram_shape
        self._scales = order.scales.gradient, order.scales.hessian
        self._partials: list[PartialHistogram] = []

    @property
    def histograms(self) -> Histograms:
        """Of the threads that have finished."""
        return Histograms(self._shape, tuple(self._partials))

    @staticmethod
    @abstractmethod
    def slot_bytes(layout: BinLayout, precision: Precision) -> int:
        """What one histogram takes on one thread."""

    @abstractmethod
    def add(self, bins: Array, grad_hess: Array, node_ids: Array, scratch: Scratch) -> None: ...

    @abstractmethod
    def finish(self, scratch: Scratch) -> None: ...


class PackedAccumulator(Accumulator):
    """A thread's packed cells are all zero again once it has finished."""

    def __init__(
        self,
        order: HistogramRequest,
        layout: BinLayout,
        outputs: int,
        nodes: int,
        replies: Replies,
        name: str = "packed",
    ) -> None:
        super().__init__(order, layout, outputs, nodes, replies)
        slots, pair = len(order.nodes), () if order.scales.precision is Precision.COARSE else (2,)
        self._name, self._packed_shape = name, (slots, layout.tiles * layout.width, FEATURE_STRIDE, *pair)
        self._first_slots = np.searchsorted(order.outputs, np.arange(outputs + 1))
        self._slot_of_node = np.zeros(2 * nodes, np.uint16)
        self._slot_of_node[2 * order.nodes] = np.arange(1, slots + 1) - self._first_slots[order.outputs]
        self._cells: dict[Scratch, Cells] = {}

    @staticmethod
    def slot_bytes(layout: BinLayout, precision: Precision) -> int:
        cell_bytes = 8 if precision is Precision.COARSE else 16
        return layout.tiles * layout.width * FEATURE_STRIDE * cell_bytes + layout.histogram_bytes

    def add(self, bins: Array, grad_hess: Array, node_ids: Array, scratch: Scratch) -> None:
        if scratch not in self._cells:
            packed = scratch.array(self._name, self._packed_shape, np.int64)
            wide = self._replies.empty(scratch, self._name, self._shape)
            rows, flushed = np.zeros(len(packed), np.int64), np.zeros(len(packed), bool)
            self._cells[scratch] = Cells(packed, rows, flushed, wide, self._layout.offsets)
        lists = scratch.array("row lists", (3, MOST_PAGE_ROWS + 96), np.uint32)
        slots = self._slot_of_node, self._first_slots
        fill(bins, grad_hess, node_ids, *slots, self._scales, lists, self._cells[scratch])

    def finish(self, scratch: Scratch) -> None:
        if (cells := self._cells.pop(scratch, None)) is None:
            return
        wide = np.count_nonzero(cells.flushed)
        shape = len(cells.flushed) - int(wide), self._shape[1], cells.packed.ndim - 2
        drain(cells, words := self._replies.empty(scratch, f"{self._name} words", shape))
        if len(words):
            self._partials.append(PartialHistogram.of(~cells.flushed, words))
        if wide:
            self._partials.append(
                PartialHistogram(np.where(cells.flushed, np.arange(len(cells.wide)), -1), cells.wide)
            )


class WideAccumulator(PackedAccumulator):
    """For weights too unequal for packed hessians: a second fill sums them in the gradients' lane."""

    def __init__(
        self, order: HistogramRequest, layout: BinLayout, outputs: int, nodes: int, replies: Replies
    ) -> None:
        gradients, hessians = (
            replace(order, scales=Scales(x, 0.0)) for x in (order.scales.gradient, order.scales.hessian)
        )
        super().__init__(gradients, layout, outputs, nodes, replies)
        self._hessians = PackedAccumulator(hessians, layout, outputs, nodes, replies, "packed hessians")

    @staticmethod
    def slot_bytes(layout: BinLayout, precision: Precision) -> int:
        return 2 * PackedAccumulator.slot_bytes(layout, precision) + layout.histogram_bytes

    @property
    def histograms(self) -> Histograms:
        cells = super().histograms.summed()
        cells[..., HESSIAN] = self._hessians.histograms.summed()[..., GRADIENT]
        return Histograms.of(cells)

    def add(self, bins: Array, grad_hess: Array, node_ids: Array, scratch: Scratch) -> None:
        super().add(bins, grad_hess, node_ids, scratch)
        self._hessians.add(bins, grad_hess[..., ::-1].copy(), node_ids, scratch)

    def finish(self, scratch: Scratch) -> None:
        super().finish(scratch)
        self._hessians.finish(scratch)


class SparseAccumulator(Accumulator):
    """Entries are too few in each cell to be worth packing."""

    def __init__(
        self, order: HistogramRequest, layout: BinLayout, outputs: int, nodes: int, replies: Replies
    ) -> None:
        super().__init__(order, layout, outputs, nodes, replies)
        self._slot_of_node = np.full(2 * nodes, -1, np.int32)
        self._slot_of_node[2 * order.nodes] = np.arange(len(order.nodes))
        self._cells: dict[Scratch, tuple[Array, Array]] = {}

    @staticmethod
    def slot_bytes(layout: BinLayout, precision: Precision) -> int:
        return layout.histogram_bytes

    def add(self, bins: Array, grad_hess: Array, node_ids: Array, scratch: Scratch) -> None:
        if scratch not in self._cells:
            (wide := self._replies.empty(scratch, "wide", self._shape)).fill(0)
            self._cells[scratch] = wide, np.zeros((len(wide), 3), np.int64)
        fill_sparse(bins, grad_hess, node_ids, self._slot_of_node, self._scales, *self._cells[scratch])

    def finish(self, scratch: Scratch) -> None:
        if (cells := self._cells.pop(scratch, None)) is not None:
            add_zeros(*cells, self._layout.offsets, self._layout.zero_bins)
            self._partials += Histograms.of(cells[0]).partials


def capacity(kind: type[Accumulator], layout: BinLayout, resources: Resources, precision: Precision) -> int:
    size = resources.threads * kind.slot_bytes(layout, precision) + layout.histogram_bytes
    affordable = resources.budget.working // 2 // size
    return max(2, min(affordable, _MOST_SLOTS, _MOST_REPLY_BYTES // layout.histogram_bytes))
