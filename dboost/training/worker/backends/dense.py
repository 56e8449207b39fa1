"""Pages that have a byte for every cell, as `dboost.kernels.histograms` describes."""

import math
from collections.abc import Sequence

import numpy as np

from dboost.kernels.cells import GRADIENT, HESSIAN
from dboost.kernels.histograms import Cells, DenseForm, drain, transpose
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Quantiser
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.resources import PageArray, Resources
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.base import Allocate
from dboost.training.worker.backends.host import HostBackend
from dboost.training.worker.row_state import PageState

_NO_HESSIANS = np.empty((0, 2), np.float32)


class DenseBackend(HostBackend):
    is_dense = True

    def __init__(self, spec: FitSpec, dataset: str, resources: Resources) -> None:
        super().__init__(spec, dataset, resources)
        self._column_store, self._column_layout = resources.new_store(), self.layout
        self.store.absorb(self._column_store)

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

    def _prepare_pages(self) -> None:
        """Copy narrow pages by feature, if that takes at most half of the free memory. Wide ones gain little."""
        if self._column_layout is not self.layout:
            self._column_store.close()
            self._column_layout = self.layout
            for state in self.states:
                state.columns = None
        lacking = [state for state in self.states if not state.columns and state.bins.resident is not None]
        size = sum(state.page.rows for state in lacking) * self.layout.width
        if self.layout.tiles == 1 and 0 < 2 * size <= self.resources.free_page_bytes():
            self.resources.map_reduce(self._copy_columns, lacking)

    def _copy_columns(self, state: PageState, scratch: Scratch) -> None:
        columns = self._column_store.allocate("columns", (self.layout.width, state.page.rows), np.uint8)
        if columns.resident is not None:
            transpose(state.bins.load(scratch)[0], columns.resident)
            state.columns = columns

    @property
    def _form(self) -> DenseForm:
        return DenseForm(self.layout.tiles, self.layout.width)


class _PackedAccumulator(Accumulator):
    """Adds rows to packed cells, which lie in each thread's scratch and are all zero again once it has finished."""

    @staticmethod
    def slot_bytes(layout: BinLayout, quantiser: Quantiser) -> int:
        cell_bytes = 8 * math.prod(quantiser.cell_shape)
        return layout.tiles * layout.width * FEATURE_STRIDE * cell_bytes + layout.histogram_bytes

    def _new_cells(self, scratch: Scratch) -> Cells:
        layout, slots = self.layout, self.shape[0]
        shape = slots, layout.tiles * layout.width, FEATURE_STRIDE, *self.spec.quantiser.cell_shape
        packed, wide = (
            scratch.array("packed", shape, np.int64),
            self.buffers.empty(scratch, "wide", self.shape),
        )
        return Cells(
            packed, np.zeros(slots, np.int64), np.zeros(slots, bool), wide, layout.offsets, _NO_HESSIANS
        )

    def _hand_over(self, cells: Cells, scratch: Scratch) -> None:
        slots, size, _ = self.shape
        words = self.buffers.empty(scratch, "words", (slots, size, cells.packed.ndim - 2))
        kept = drain(cells, words, positions := np.empty((2, slots), np.int64))
        if kept:
            self.partials += [PartialHistogram(positions[0], words[:kept])]
        if kept < slots:
            self.partials += [PartialHistogram(positions[1], cells.wide)]


class _WideAccumulator(_PackedAccumulator):
    """Sums the hessians in slots of their own, as if they were gradients. Very unequal weights need the bits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shape = 2 * self.shape[0], *self.shape[1:]

    @staticmethod
    def slot_bytes(layout: BinLayout, quantiser: Quantiser) -> int:
        return 2 * _PackedAccumulator.slot_bytes(layout, quantiser) + layout.histogram_bytes

    @property
    def histograms(self) -> Histograms:
        cells, hessians = np.split(super().histograms.summed(), 2)
        cells[..., HESSIAN] = hessians[..., GRADIENT]
        return Histograms.of(cells)

    def _new_cells(self, scratch: Scratch) -> Cells:
        hessians = scratch.array("hessians alone", (MOST_PAGE_ROWS, 2), np.float32)
        return super()._new_cells(scratch)._replace(hessians=hessians)
