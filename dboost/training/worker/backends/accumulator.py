"""Filling the histograms of one pass from a shard's pages, on many threads."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dboost.kernels.filling import PACKED_CELLS, WIDE_CELLS, Fill, Share
from dboost.kernels.jit import Array
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Quantiser
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.protocol.resources import Resources
from dboost.training.worker.row_state import MOST_SLOTS

_MOST_REPLY_BYTES = 64 * 2**20
_ALL_USED = np.empty((0, 0), bool)


class PreparedFill(NamedTuple):
    """What the threads of one pass need."""

    fill: Fill
    whole: Share
    """The share that has all the slots and all the bundles."""
    words: int
    """The int64 that a thread needs in its room for each slot and bundle."""

    @property
    def room_words(self) -> int:
        return self.words * self.whole.stop_slot * self.whole.stop_bundle


class Accumulator(ABC):
    """Sets up the passes that fill a backend's histograms. Their results are valid until its next pass."""

    def __init__(self, layout: BinLayout, quantiser: Quantiser, resources: Resources) -> None:
        self.layout, self.quantiser, self._resources = layout, quantiser, resources
        self._results = Scratch()

    def begin(self, wanted: HistogramRequest, nodes: int, layers: int) -> PreparedFill:
        """Make room for the wanted histograms, in a round that has this many nodes so far."""
        count, scales, words = len(wanted.nodes), wanted.precision.scales, wanted.precision.cell_words
        slot_of_node_id = np.full(2 * nodes, -1)
        slot_of_node_id[2 * wanted.nodes] = np.arange(count)
        shape = layers, count * (1 + self.hessians_apart), self.layout.histogram_shape[0]
        fill = Fill(
            slot_of_node_id,
            (scales.gradient, scales.hessian),
            _ALL_USED if wanted.features is None else self._used_bundles(wanted.features),
            self.hessians_apart,
            self._empty("packed", (*shape, words)),
            self._empty("wide", (*shape, 3)),
            np.full((2, *shape[:2]), -1),
        )
        return PreparedFill(fill, Share(0, 0, count, 0, self.strip_bounds[-1]), self._room_words(words))

    def result(self, fill: Fill) -> Histograms:
        partials = [
            PartialHistogram(fill.positions[kind], cells.reshape(-1, *cells.shape[2:]))
            for kind, cells in ((PACKED_CELLS, fill.packed), (WIDE_CELLS, fill.wide))
        ]
        return Histograms(fill.wide.shape[1:], tuple(partials))

    def capacity(self) -> int:
        """Return how many histograms one pass can fill within the memory budget."""
        size, sides = self.layout.histogram_bytes, 1 + self.hessians_apart
        in_room = 8 * self._room_words(self.quantiser.most_cell_words) * self.strip_bounds[-1]
        slot_bytes = self._resources.threads * (in_room + sides * size) + (2 * sides - 1) * size
        affordable = self._resources.budget.working // 2 // slot_bytes
        return max(2, min(affordable, MOST_SLOTS, _MOST_REPLY_BYTES // size))

    def _empty(self, name: str, shape: tuple[int, ...]) -> Array:
        """Small results are reused, to save page faults."""
        if 8 * math.prod(shape) > self._resources.budget.working // 16:
            return np.empty(shape, np.int64)
        return self._results.array(name, shape, np.int64)

    @property
    def hessians_apart(self) -> bool:
        return False

    @property
    @abstractmethod
    def strip_bounds(self) -> tuple[int, ...]:
        """The bundles at which threads can divide a histogram, from 0 to the number of bundles."""

    @abstractmethod
    def _room_words(self, cell_words: int) -> int: ...

    def _used_bundles(self, features: Array) -> Array:
        return _ALL_USED
