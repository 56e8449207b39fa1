"""Histograms on their way from the shards to the reducer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.kernels.histograms import add_words, to_words
from dboost.kernels.jit import Array

_MOST_EXCEPTIONS = 1 / 16


@dataclass(frozen=True)
class Packed:
    """Some histograms in packed cells, and in full any few cells that are too large for that."""

    rows: dict[int, int]
    """Where each histogram that the part has lies on the first axis of `words`."""
    words: Array
    positions: Array | None = None
    exceptions: Array | None = None

    def add_to(self, target: Array, row: int, first: bool) -> None:
        add_words(self.words[row], target, first)
        if self.positions is not None and self.exceptions is not None:
            start, stop = self.positions.searchsorted((row * len(target), (row + 1) * len(target)))
            target[self.positions[start:stop] - row * len(target)] += self.exceptions[start:stop]

    def shrunk(self) -> "Packed":
        return self


@dataclass(frozen=True)
class Wide:
    rows: dict[int, int]
    cells: Array

    def add_to(self, target: Array, row: int, first: bool) -> None:
        if first:
            target[:] = self.cells[row]
        else:
            target += self.cells[row]

    def shrunk(self) -> "Packed | Wide":
        """In the narrowest cells that nearly all fit."""
        slots, size = np.fromiter(self.rows.values(), np.int64), self.cells.shape[1]
        positions = np.empty(int(len(slots) * size * _MOST_EXCEPTIONS), np.int64)
        for pair in (), (2,):
            words = np.empty((len(slots), size, *pair), np.int64)
            if (count := to_words(self.cells, slots, words, positions)) == 0:
                return Packed(in_turn(self.rows), words)
            if count > 0:
                rows, cells = np.divmod(positions[:count], size)
                return Packed(in_turn(self.rows), words, positions[:count], self.cells[slots[rows], cells])
        return self if len(slots) == len(self.cells) else Wide(in_turn(self.rows), self.cells[slots])


def in_turn(histograms: Iterable[int]) -> dict[int, int]:
    return {histogram: row for row, histogram in enumerate(histograms)}


@dataclass(frozen=True)
class Histograms:
    """Wide cells of shape (nodes, all bins, 3), as a sum that is put off until its place is known.

    Each histogram is in at least one of the parts. Pickling leaves it in exactly one, and a narrow one.
    """

    shape: tuple[int, ...]
    parts: tuple[Packed | Wide, ...]

    @classmethod
    def of(cls, cells: Array) -> "Histograms":
        return cls(cells.shape, (Wide(in_turn(range(len(cells))), cells),))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.shape, self.parts + other.parts)

    def write(self, index: int, target: Array) -> None:
        """Put one node's histogram in `target`."""
        for position, part in enumerate(part for part in self.parts if index in part.rows):
            part.add_to(target, part.rows[index], position == 0)

    def summed(self) -> Array:
        cells = np.empty(self.shape, np.int64)
        for index, target in enumerate(cells):
            self.write(index, target)
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        overlap = sum(len(part.rows) for part in self.parts) > self.shape[0]
        parts = Histograms.of(self.summed()).parts if overlap else self.parts
        return Histograms, (self.shape, tuple(part.shrunk() for part in parts if part.rows))
