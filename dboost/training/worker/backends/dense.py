"""Pages that have a byte for every cell, as `dboost.kernels.routing` describes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dboost.kernels.cells import GRADIENT, HESSIAN
from dboost.kernels.histograms import MOST_PAGE_ROWS, Cells, drain, fill
from dboost.kernels.jit import Array
from dboost.kernels.routing import route
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Quantiser, Scales
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import Routing
from dboost.training.protocol.resources import PageArray
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.base import Allocate
from dboost.training.worker.backends.host import HostBackend


class DenseBackend(HostBackend):
    is_dense = True

    @classmethod
    def suits(cls, source: Source, layout: BinLayout) -> bool:
        return True

    @staticmethod
    def write_bins(
        layout: BinLayout, cells: Array, source: Source | None, allocate: Allocate, scratch: Scratch
    ) -> PageArray:
        stored = allocate((layout.tiles, len(cells), layout.width), np.uint8)
        stored.save(layout.tile(cells, stored.blank(scratch)))
        return stored

    def take_rows(self, bins: Array, rows: Array) -> Array:
        return bins.take(rows, axis=1)

    def join_rows(self, pages: Sequence[Array]) -> Array:
        return np.concatenate(pages, axis=1)

    @property
    def _accumulator_type(self) -> type[Accumulator]:
        return _WideAccumulator if self.spec.quantiser.fills_hessians_apart else _PackedAccumulator

    def _route(self, bins: Array, node_ids: Array, routing: Routing, levels: int) -> None:
        route(bins, node_ids, *routing, levels)


@dataclass
class _PackedAccumulator(Accumulator):
    """Adds rows to packed cells, which lie in each thread's scratch and are all zero again once it has finished."""

    name: str = "packed"

    def __post_init__(self) -> None:
        wanted, nodes, layout, spec = self.wanted, self.nodes, self.layout, self.spec
        slots, self._cell_shape = len(wanted.nodes), spec.quantiser.cell_shape
        self._packed_shape = slots, layout.tiles * layout.width, FEATURE_STRIDE, *self._cell_shape
        self._first_slots = np.searchsorted(wanted.outputs, np.arange(spec.objective.outputs + 1))
        self._slot_of_node = np.zeros(2 * nodes, np.uint16)
        self._slot_of_node[2 * wanted.nodes] = np.arange(1, slots + 1) - self._first_slots[wanted.outputs]
        self._cells: dict[Scratch, Cells] = {}

    @staticmethod
    def slot_bytes(layout: BinLayout, quantiser: Quantiser) -> int:
        cell_bytes = 8 * math.prod(quantiser.cell_shape)
        return layout.tiles * layout.width * FEATURE_STRIDE * cell_bytes + layout.histogram_bytes

    def add(self, bins: Array, grad_hess: Array, node_ids: Array, scratch: Scratch) -> None:
        if scratch not in self._cells:
            packed = scratch.array(self.name, self._packed_shape, np.int64)
            wide = self.buffers.empty(scratch, self.name, self.shape)
            rows, flushed = np.zeros(len(packed), np.int64), np.zeros(len(packed), bool)
            self._cells[scratch] = Cells(packed, rows, flushed, wide, self.layout.offsets)
        lists = scratch.array("row lists", (3, MOST_PAGE_ROWS + 96), np.uint32)
        cells, scales = self._cells[scratch], self.wanted.scales
        fill(bins, grad_hess, node_ids, self._slot_of_node, self._first_slots, scales, lists, cells)

    def finish(self, scratch: Scratch) -> None:
        if (cells := self._cells.pop(scratch, None)) is None:
            return
        wide = int(np.count_nonzero(cells.flushed))
        shape = len(cells.flushed) - wide, self.shape[1], math.prod(self._cell_shape)
        drain(cells, words := self.buffers.empty(scratch, f"{self.name} words", shape))
        if len(words):
            self.partials.append(PartialHistogram.of(~cells.flushed, words))
        if wide:
            positions = np.where(cells.flushed, np.arange(len(cells.wide)), -1)
            self.partials.append(PartialHistogram(positions, cells.wide))


class _WideAccumulator(_PackedAccumulator):
    """Sums the hessians in a second fill, as if they were gradients. Very unequal weights need the extra bits."""

    def __post_init__(self) -> None:
        self.wanted, hessians = (replace(self.wanted, scales=Scales(x, 0.0)) for x in self.wanted.scales)
        super().__post_init__()
        self._hessians = _PackedAccumulator(
            hessians, self.nodes, self.layout, self.spec, self.buffers, "packed hessians"
        )

    @staticmethod
    def slot_bytes(layout: BinLayout, quantiser: Quantiser) -> int:
        return 2 * _PackedAccumulator.slot_bytes(layout, quantiser) + layout.histogram_bytes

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
