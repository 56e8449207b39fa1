"""Pages that have a byte for every cell, as `dboost.kernels.histograms` describes."""

import math
from collections.abc import Sequence

import numpy as np

from dboost.kernels.cells import GRADIENT, HESSIAN
from dboost.kernels.histograms import Cells, DenseForm, drain, transpose
from dboost.kernels.jit import Array
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.kernels.passes import Fill, fill_pages
from dboost.kernels.routing import Routing
from dboost.kernels.strips import FEATURE_STRIDE
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Quantiser
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.protocol.partition import cut
from dboost.training.protocol.resources import PageArray, Resources
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.base import Allocate
from dboost.training.worker.backends.host import HostBackend
from dboost.training.worker.backends.queues import queue_of
from dboost.training.worker.row_state import PageState, spare_rows

_SHARES_PER_THREAD = 2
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

    def build_histograms(self, routing: Routing, wanted: HistogramRequest | None) -> Histograms | None:
        """Threads divide a wide table in memory by features, so that they need only one set of histograms."""
        self.make_room(len(routing.lefts))  # This may put a part of a page on disk.
        table, threads = self._current_table(), self.resources.threads
        is_wide = 1 < min(threads, self.layout.tiles) >= min(threads, len(self.states))
        if wanted is None or not is_wide or table.spilled or not self.states:
            return super().build_histograms(routing, wanted)
        super().build_histograms(routing, None)
        accumulator = self._accumulator(wanted, len(routing.lefts))
        assert isinstance(accumulator, _PackedAccumulator)
        accumulator.fill_by_tiles(table.records, routing, self.resources)
        return accumulator.histograms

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

    def fill_by_tiles(self, pages: Array, routing: Routing, resources: Resources) -> None:
        """Fill from pages whose rows have been moved. Each thread takes some tiles of every page at a time.

        All tiles count the same rows, so each histogram is flushed in all of them or in none.
        """
        width, owner = self.layout.width, self.buffers.shared
        wide, words = self.buffers.empty(owner, "wide", self.shape), self._words(owner)

        def work(tiles: range, scratch: Scratch) -> None:
            own = pages.copy()
            own["bins"] += tiles.start * width * own["rows"]
            cells = self._cells(tiles, wide, scratch)
            fill = Fill(self._slot_of_node_id, self._scales, cells)
            fill_pages(DenseForm(len(tiles), width), queue_of(own), routing, spare_rows(scratch), fill)
            partials = self._drain(cells, words)
            if tiles.start == 0:
                self.partials += partials

        shares = min(self.layout.tiles, _SHARES_PER_THREAD * resources.threads)
        resources.map_reduce(work, cut(range(self.layout.tiles), shares))

    def _new_cells(self, scratch: Scratch) -> Cells:
        return self._cells(range(self.layout.tiles), self.buffers.empty(scratch, "wide", self.shape), scratch)

    def _hand_over(self, cells: Cells, scratch: Scratch) -> None:
        self.partials += self._drain(cells, self._words(scratch))

    def _cells(self, tiles: range, wide: Array, scratch: Scratch) -> Cells:
        first, stop, slots = tiles.start * self.layout.width, tiles.stop * self.layout.width, self.shape[0]
        shape = slots, stop - first, FEATURE_STRIDE, *self.spec.quantiser.cell_shape
        packed, offsets = scratch.array("packed", shape, np.int64), self.layout.offsets[first : stop + 1]
        return Cells(packed, np.zeros(slots, np.int64), np.zeros(slots, bool), wide, offsets, _NO_HESSIANS)

    def _words(self, owner: Scratch) -> Array:
        return self.buffers.empty(
            owner, "words", (*self.shape[:2], *(self.spec.quantiser.cell_shape or (1,)))
        )

    def _drain(self, cells: Cells, words: Array) -> list[PartialHistogram]:
        slots = self.shape[0]
        kept = drain(cells, words, positions := np.empty((2, slots), np.int64))
        packed = [PartialHistogram(positions[0], words[:kept])] if kept else []
        return [*packed, PartialHistogram(positions[1], cells.wide)] if kept < slots else packed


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

    def _cells(self, tiles: range, wide: Array, scratch: Scratch) -> Cells:
        hessians = scratch.array("hessians alone", (MOST_PAGE_ROWS, 2), np.float32)
        return super()._cells(tiles, wide, scratch)._replace(hessians=hessians)
