"""Histograms on their way from the shards to the reducer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.kernels.histograms import add_words, to_words
from dboost.kernels.jit import Array

_MOST_EXCEPTIONS = 1 / 16


@dataclass(frozen=True)
class _Dense:
    cells: Array

    def add_to(self, target: Array, index: int, first: bool) -> None:
        if first:
            target[:] = self.cells[index]
        else:
            target += self.cells[index]


@dataclass(frozen=True)
class _Words:
    """One word a cell, and in full the few cells that are too large for that."""

    words: Array
    positions: Array
    exceptions: Array

    def add_to(self, target: Array, index: int, first: bool) -> None:
        add_words(self.words, self.positions, self.exceptions, index, target, first)


@dataclass(frozen=True)
class Histograms:
    """Wide cells of shape (nodes, all bins, 3), as a sum that is put off until its place is known.

    They are pickled at a third of their size when their integers are small, as those of coarse gradients are.
    """

    shape: tuple[int, ...]
    parts: tuple[_Dense | _Words, ...]

    @classmethod
    def of(cls, parts: Sequence[Array]) -> "Histograms":
        return cls(parts[0].shape, tuple(map(_Dense, parts)))

    def __add__(self, other: "Histograms") -> "Histograms":
        return Histograms(self.shape, self.parts + other.parts)

    def write(self, index: int, target: Array) -> None:
        """Put one node's histogram in `target`."""
        for position, part in enumerate(self.parts):
            part.add_to(target, index, position == 0)

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.parts) == 1 and isinstance(self.parts[0], _Dense):
            cells = self.parts[0].cells
        else:
            cells = np.empty(self.shape, np.int64)
            for index, target in enumerate(cells):
                self.write(index, target)
        words = np.empty(self.shape[:2], np.int64)
        positions = np.empty(int(words.size * _MOST_EXCEPTIONS), np.int64)
        if (count := to_words(cells, words, positions)) < 0:
            return Histograms, (self.shape, (_Dense(cells),))
        return Histograms, (
            self.shape,
            (_Words(words, positions[:count], cells.reshape(-1, 3)[positions[:count]]),),
        )
