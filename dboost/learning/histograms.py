"""Histograms on their way from the shards to the reducer."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dboost.kernels.cells import PARTIAL, add_histograms, note_addresses, to_words
from dboost.kernels.jit import Array

_MOST_EXCEPTIONS = 1 / 16


class PartialHistogram(NamedTuple):
    """Holds some of the histograms that a request asked for, summed over some of the rows."""

    positions: Array
    """Shape (layers, histograms): where each lies on the first axis of `words`, or -1. Layers are to be added."""
    words: Array
    """Shape (histograms, all bins, words a cell): one or two for packed cells, and three for wide ones."""
    exceptions: Array = np.empty((0, 4), np.int64)
    """The ascending position and the wide form of any few cells that are too large to pack."""

    @classmethod
    def of(cls, present: Array, words: Array) -> "PartialHistogram":
        """Make one from `words`, which has the histograms that `present` marks, in order."""
        return cls(np.where(present, np.cumsum(present) - 1, -1)[None], words)

    def shrunk(self) -> "PartialHistogram":
        """Return the same histograms in the narrowest cells that nearly all their sums fit, and with no gaps.

        Each must be in at most one layer.
        """
        if self.words.shape[2] < 3 and np.count_nonzero(self.positions >= 0) == len(self.words):
            return self
        positions, size = self.positions.max(axis=0), self.words.shape[1]
        positions = positions[present := positions >= 0]
        exceptions = np.empty((int(len(positions) * size * _MOST_EXCEPTIONS), 4), np.int64)
        for lanes in (1, 2) if self.words.shape[2] == 3 else ():
            words = np.empty((len(positions), size, lanes), np.int64)
            if (count := to_words(self.words, positions, words, exceptions)) >= 0:
                return PartialHistogram.of(present, words)._replace(exceptions=exceptions[:count])
        if len(positions) == len(self.words):
            return self
        return PartialHistogram.of(present, self.words[positions])


@dataclass(frozen=True)
class Histograms:
    """Histograms of shape (nodes, all bins, 3), as partial ones that are added when they are read.

    A histogram that is in none of them is zero. Pickling leaves each in at most one, of narrow cells.
    """

    shape: tuple[int, ...]
    partials: tuple[PartialHistogram, ...]

    @classmethod
    def of(cls, cells: Array) -> "Histograms":
        return cls(cells.shape, (PartialHistogram(np.arange(len(cells))[None], cells),))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.shape, self.partials + other.partials)

    def addresses(self) -> Array:
        """Return the table of partials that `dboost.kernels.cells` reads. It is valid while this object lives."""
        table, row = np.empty(sum([len(part.positions) for part in self.partials]), PARTIAL), 0
        for part in self.partials:
            row = note_addresses(part.words, part.exceptions, part.positions, table, row)
        return table[:row]

    def summed(self) -> Array:
        cells, written = np.empty(self.shape, np.int64), np.zeros(self.shape[0], bool)
        for part in self.partials:
            for layer in part.positions:
                add_histograms(part.words, part.exceptions, layer, cells, written)
        cells[~written] = 0
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        partials = [part for part in self.partials if part.positions.max() >= 0]
        if len(partials) > 1 or (partials and len(partials[0].positions) > 1):
            holders = np.concatenate([part.positions for part in partials]) >= 0
            if holders.sum(axis=0).max() > 1:
                partials = list(Histograms.of(self.summed()).partials)
        return Histograms, (self.shape, tuple(part.shrunk() for part in partials))
