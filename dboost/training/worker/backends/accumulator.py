"""Filling the histograms of one pass from a shard's pages, on many threads."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.passes import Fill
from dboost.learning.histograms import Histograms, PartialHistogram
from dboost.learning.quantisation import Quantiser
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.protocol.resources import Resources

_MOST_SLOTS = 4096
_MOST_REPLY_BYTES = 64 * 2**20


class ReplyBuffers:
    """Lends the arrays of a backend's replies until its next pass. Small ones are reused, to save page faults."""

    def __init__(self, resources: Resources) -> None:
        self._most_bytes = resources.budget.working // 16 // resources.threads
        self._buffers = defaultdict[Scratch, Scratch](Scratch)
        self.shared = Scratch()
        """Stands in for the thread when all threads write one array."""

    def empty(self, thread: Scratch, name: str, shape: tuple[int, ...]) -> Array:
        if 8 * math.prod(shape) > self._most_bytes:
            return np.empty(shape, np.int64)
        return self._buffers[thread].array(name, shape, np.int64)


@dataclass
class Accumulator(ABC):
    """Fills the wanted histograms. Each thread adds its pages to cells of its own, and then calls `finish`."""

    wanted: HistogramRequest
    nodes: int
    """How many nodes the round has so far."""
    layout: BinLayout
    spec: FitSpec
    buffers: ReplyBuffers

    def __post_init__(self) -> None:
        self.shape = len(self.wanted.nodes), *self.layout.histogram_shape
        self.partials: list[PartialHistogram] = []
        self._slot_of_node_id = np.full(2 * self.nodes, -1, np.int64)
        self._slot_of_node_id[2 * self.wanted.nodes] = np.arange(len(self.wanted.nodes))
        self._scales = self.wanted.scales.gradient, self.wanted.scales.hessian
        self._fills: dict[Scratch, Fill] = {}

    def fill(self, scratch: Scratch) -> Fill:
        """Return what the kernels of this thread add to."""
        if scratch not in self._fills:
            self._fills[scratch] = Fill(self._slot_of_node_id, self._scales, self._new_cells(scratch))
        return self._fills[scratch]

    def finish(self, scratch: Scratch) -> None:
        if scratch in self._fills:
            self._hand_over(self._fills[scratch].cells, scratch)

    @property
    def histograms(self) -> Histograms:
        """The sums of the threads that have finished."""
        return Histograms(self.shape, tuple(self.partials))

    @classmethod
    def capacity(cls, layout: BinLayout, quantiser: Quantiser, resources: Resources) -> int:
        size = resources.threads * cls.slot_bytes(layout, quantiser) + layout.histogram_bytes
        affordable = resources.budget.working // 2 // size
        return max(2, min(affordable, _MOST_SLOTS, _MOST_REPLY_BYTES // layout.histogram_bytes))

    @staticmethod
    @abstractmethod
    def slot_bytes(layout: BinLayout, quantiser: Quantiser) -> int:
        """Return the bytes that one histogram takes on one thread."""

    @abstractmethod
    def _new_cells(self, scratch: Scratch) -> Any: ...

    @abstractmethod
    def _hand_over(self, cells: Any, scratch: Scratch) -> None:
        """Add a thread's cells to `partials`."""
