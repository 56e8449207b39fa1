"""Histograms on their way from the shards to the reducer."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dboost.kernels.cells import PARTIAL, add_histograms, note_addresses, to_words
from dboost.kernels.jit import Array

_MOST_EXCEPTIONS = 1 / 16


@dataclass(frozen=True)
class PartialHistogram:
    """Holds some of the histograms that a request asked for, summed over some of the rows."""

    positions: Array
    """Where each histogram lies on the first axis of `words`, or -1."""
    words: Array
    """Shape (histograms, all bins, words a cell): one or two for packed cells, and three for wide ones."""
    exceptions: Array = field(default_factory=lambda: np.empty((0, 4), np.int64))
    """The ascending position and the wide form of any few cells that are too large to pack."""

    @classmethod
    def of(cls, present: Array, words: Array) -> "PartialHistogram":
        """Make one from `words`, which has the histograms that `present` marks, in order."""
        return cls(np.where(present, np.cumsum(present) - 1, -1), words)

    def shrunk(self) -> "PartialHistogram":
        """Return the same histograms in the narrowest cells that nearly all their sums fit."""
        if self.words.shape[2] < 3:
            return self
        positions, size = self.positions[present := self.positions >= 0], self.words.shape[1]
        exceptions = np.empty((int(len(positions) * size * _MOST_EXCEPTIONS), 4), np.int64)
        for lanes in 1, 2:
            words = np.empty((len(positions), size, lanes), np.int64)
            if (count := to_words(self.words, positions, words, exceptions)) >= 0:
                return replace(PartialHistogram.of(present, words), exceptions=exceptions[:count])
        if len(positions) == len(self.words):
            return self
        return PartialHistogram.of(present, self.words[positions])


@dataclass(frozen=True)
class Histograms:
    """Histograms of shape (nodes, all bins, 3), as partial ones that are added when they are read.

    Each histogram is in at least one of the partials. Pickling leaves it in exactly one, of narrow cells.
    """

    shape: tuple[int, ...]
    partials: tuple[PartialHistogram, ...]

    @classmethod
    def of(cls, cells: Array) -> "Histograms":
        return cls(cells.shape, (PartialHistogram(np.arange(len(cells)), cells),))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.shape, self.partials + other.partials)

    def addresses(self) -> Array:
        """Return the table of partials that `dboost.kernels.cells` reads. It is valid while this object lives."""
        table = np.empty(len(self.partials), PARTIAL)
        for row, part in enumerate(self.partials):
            note_addresses(part.words, part.exceptions, part.positions, table, row)
        return table

    def summed(self) -> Array:
        cells, written = np.empty(self.shape, np.int64), np.zeros(self.shape[0], bool)
        for part in self.partials:
            add_histograms(part.words, part.exceptions, part.positions, cells, written)
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        overlap = sum(np.count_nonzero(part.positions >= 0) for part in self.partials) > self.shape[0]
        partials = Histograms.of(self.summed()).partials if overlap else self.partials
        return Histograms, (self.shape, tuple(part.shrunk() for part in partials))
