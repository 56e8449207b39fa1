"""Pages that hold only the non-zeros of a sparse matrix, as `dboost.kernels.sparse` describes."""

from collections.abc import Sequence

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.sparse import SparseForm, bin_entries, list_by_column
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.resources import PageArray
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.base import Allocate
from dboost.training.worker.backends.host import HostBackend
from dboost.training.worker.row_state import PageState

_MOST_DENSITY = 0.1  # An entry takes four bytes, and several times as long to add as a dense cell.


class SparseBackend(HostBackend):
    is_dense = False

    @classmethod
    def suits(cls, source: Source, layout: BinLayout) -> bool:
        return _entries_per_row(source, layout) <= _MOST_DENSITY * len(layout)

    @classmethod
    def bytes_beside_cells(cls, source: Source, layout: BinLayout) -> int:
        return 4 * (2 + int(_entries_per_row(source, layout)))

    @staticmethod
    def write_bins(
        layout: BinLayout, cells: Array, source: Source | None, allocate: Allocate, scratch: Scratch
    ) -> PageArray:
        entries = source.entries(layout.columns) if source else None
        assert entries is not None
        size = len(entries.starts) + int(entries.starts[-1] - entries.starts[0])
        page = scratch.array("sparse bins", (size,), np.uint32)
        page = page[: bin_entries(entries, layout.offsets, layout.upper_edges, page)]
        (stored := allocate(page.shape, page.dtype)).save(page)
        return stored

    def take_rows(self, bins: Array, rows: Array) -> Array:
        starts = bins[rows].astype(np.int64)
        sizes = bins[rows + 1] - starts
        entries = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        return _page(sizes, bins[entries])

    def join_rows(self, pages: Sequence[Array]) -> Array:
        sizes = np.concatenate([np.diff(page[: page[0]]) for page in pages])
        return _page(sizes, np.concatenate([page[page[0] :] for page in pages]))

    @property
    def _accumulator_type(self) -> type[Accumulator]:
        return _SparseAccumulator

    def _columns_shape(self, state: PageState) -> tuple[int, ...] | None:
        return (state.bins.shape[0] - state.page.rows + len(self.layout),)

    def _write_columns(self, bins: Array, columns: Array) -> None:
        list_by_column(bins, self.layout.feature_of_cell, self.layout.offsets, columns)

    @property
    def _form(self) -> SparseForm:
        return SparseForm(self.layout.offsets, self.layout.zero_bins)


def _entries_per_row(source: Source, layout: BinLayout) -> float:
    """Return the mean number of non-zeros in a row, or infinity unless one sparse matrix has all the features."""
    entries = source.entries(layout.columns)
    return np.inf if entries is None else int(entries.starts[-1] - entries.starts[0]) / source.rows


def _page(sizes: Array, cells: Array) -> Array:
    return np.concatenate([np.cumsum(np.append(len(sizes) + 1, sizes), dtype=np.uint32), cells])


class _SparseAccumulator(Accumulator):
    """A row's entries are not grouped by feature, so all the features count as one bundle."""

    strip_bounds = 0, 1

    def _room_words(self, cell_words: int) -> int:
        return 3
