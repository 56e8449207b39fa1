"""The two forms that a page's bins take: a byte for every cell, or only the non-zeros of a sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.routing import route
from dboost.kernels.sparse import Entries, bin_entries, route_sparse
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import Routing
from dboost.training.protocol.source import Source

_MOST_DENSITY = 0.1  # An entry takes four bytes, and several times as long to add as a dense cell.


@dataclass(frozen=True)
class Dense:
    """As `dboost.kernels.routing` describes."""

    layout: BinLayout

    def route(self, bins: Array, node_ids: Array, routing: Routing, steps: int) -> None:
        route(bins, node_ids, *routing, steps)

    def take(self, bins: Array, rows: Array) -> Array:
        return bins.take(rows, axis=1)

    def join(self, pages: Sequence[Array]) -> Array:
        return np.concatenate(pages, axis=1)


@dataclass(frozen=True)
class Sparse:
    """As `dboost.kernels.sparse` describes."""

    layout: BinLayout

    def route(self, bins: Array, node_ids: Array, routing: Routing, steps: int) -> None:
        route_sparse(bins, self.layout.offsets, self.layout.zero_bins, node_ids, *routing, steps)

    def take(self, bins: Array, rows: Array) -> Array:
        starts = bins[rows].astype(np.int64)
        sizes = bins[rows + 1] - starts
        return _page(
            sizes, bins[np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]
        )

    def join(self, pages: Sequence[Array]) -> Array:
        sizes = np.concatenate([np.diff(page[: page[0]]) for page in pages])
        return _page(sizes, np.concatenate([page[page[0] :] for page in pages]))

    def bin(self, source: Source, scratch: Scratch) -> Array:
        """The page of all a source's rows."""
        entries = source.entries(self.layout.columns)
        assert entries is not None
        page = scratch.array("sparse bins", (source.rows + 1 + entries_in(entries),), np.uint32)
        return page[: bin_entries(entries, self.layout.offsets, self.layout.upper_edges, page)]


def _page(sizes: Array, cells: Array) -> Array:
    return np.concatenate([np.cumsum(np.append(len(sizes) + 1, sizes), dtype=np.uint32), cells])


def packing_of(shape: tuple[int, ...], layout: BinLayout) -> Dense | Sparse:
    return Sparse(layout) if len(shape) == 1 else Dense(layout)


def entries_in(entries: Entries) -> int:
    return int(entries.starts[-1] - entries.starts[0])


def entries_per_row(source: Source, layout: BinLayout) -> float | None:
    """None unless the source's pages are better sparse."""
    if (entries := source.entries(layout.columns)) is None:
        return None
    mean = entries_in(entries) / source.rows
    return mean if mean <= _MOST_DENSITY * len(layout) else None
