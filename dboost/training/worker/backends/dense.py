"""Pages that have a bin for every row and feature, as `dboost.kernels.histograms` describes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dboost.kernels.bundles import route_by_codes
from dboost.kernels.cells import GRADIENT, HESSIAN
from dboost.kernels.filling import Fill
from dboost.kernels.histograms import DenseForm
from dboost.kernels.jit import Array
from dboost.kernels.routing import Routing
from dboost.kernels.strips import BUNDLE_STRIDE, STRIP
from dboost.kernels.transposition import copy_by_column
from dboost.learning.histograms import Histograms
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import RoundUpdate
from dboost.training.protocol.resources import PageArray
from dboost.training.protocol.source import Source
from dboost.training.worker.backends.accumulator import Accumulator
from dboost.training.worker.backends.adding import BlockAdder, RoundAdder
from dboost.training.worker.backends.base import Allocate
from dboost.training.worker.backends.host import HostBackend
from dboost.training.worker.row_state import PageState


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
        return DenseAccumulator

    def _as_stored(self, routing: Routing) -> Routing:
        if not self.layout.shares_bytes:
            return routing
        result = Routing(np.empty_like(routing.features), routing.lefts, np.empty_like(routing.goes_right))
        route_by_codes(routing, self.layout.bundles.digits, result)
        return result

    def _adder(self, updates: Sequence[RoundUpdate]) -> RoundAdder:
        return BlockAdder(self._form, updates, self.spec.objective.outputs)

    def _columns_shape(self, state: PageState) -> tuple[int, ...] | None:
        """Wide pages gain little from a copy."""
        return (self.layout.width, state.page.rows) if self.layout.tiles == 1 else None

    def _write_columns(self, bins: Array, columns: Array) -> None:
        copy_by_column(bins[0], columns)

    @property
    def _form(self) -> DenseForm:
        return DenseForm(self.layout.tiles, self.layout.width, self.layout.bundles)


class DenseAccumulator(Accumulator):
    @cached_property
    def hessians_apart(self) -> bool:
        return self.quantiser.fills_hessians_apart

    @cached_property
    def strip_bounds(self) -> tuple[int, ...]:
        bundles = self.layout.tiles * self.layout.width
        strips = self.layout.tiles * -(-self.layout.width // STRIP)
        return tuple(bundles * strip // strips for strip in range(strips + 1))

    def result(self, fill: Fill) -> Histograms:
        if not self.hessians_apart:
            return super().result(fill)
        both = super().result(fill).summed()
        both[0::2, :, HESSIAN] = both[1::2, :, GRADIENT]
        return Histograms.of(both[0::2].copy())

    def _room_words(self, cell_words: int) -> int:
        return BUNDLE_STRIDE * cell_words * (1 + self.hessians_apart)

    def _used_bundles(self, features: Array) -> Array:
        is_used, (outputs, used) = np.zeros((len(features), self.strip_bounds[-1]), bool), features.nonzero()
        is_used[outputs, self.layout.bundles.digits["bundle"][used]] = True
        return is_used
