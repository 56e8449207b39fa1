"""What training needs of a card: memory, and streams that copy and compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from dboost.kernels.jit import Array

MOST_CARD_SLOTS = 1024
"""One pass on a card fills at most this many histograms."""
_ALIGNMENT = 256


class Memory(Protocol):
    """Some of a card's memory, which is freed when this object is collected."""

    @property
    def ptr(self) -> int: ...


class CardStream(Protocol):
    """A queue of work that the card does in order. The host must not touch its arrays until `wait` returns."""

    def upload(self, address: int, array: Array) -> None: ...

    def download(self, array: Array, address: int) -> None: ...

    def zero(self, address: int, size: int) -> None: ...

    def launch(self, kernel: Any, grid: tuple[int, int], job: Any) -> None:
        """Run a `dboost.cuda.kernel.Kernel` on a grid of blocks."""

    def wait(self) -> None: ...


class Card(Protocol):
    processors: int
    """The number of multiprocessors, each of which runs its own blocks."""
    stream: CardStream
    """The main stream."""

    def new_stream(self) -> CardStream: ...

    def allocate(self, size: int) -> Memory:
        """Raise a `CardFullError` if the card has too little memory free."""

    def allocate_pinned(self, size: int) -> Array:
        """Return bytes of the host's memory that the card can copy at full speed, while it computes."""

    def free_bytes(self) -> int: ...


@dataclass(frozen=True)
class CardHistograms:
    """Histograms that stay on a card, as `dboost.cuda.histograms` lays them out, until the next fill there."""

    card: Card
    memory: Memory


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def offsets_of(sizes: Sequence[int]) -> list[int]:
    """Lay arrays of these sizes end to end. Returns where each begins, and then where the last ends."""
    return list(accumulate(map(aligned, sizes), initial=0))


class Buffer:
    """Memory on a card that grows as needed, for the work of one stream."""

    def __init__(self, card: Card, stream: CardStream | None = None) -> None:
        self._card, self._stream, self._size = card, stream or card.stream, -1
        self.memory: Any = None

    def reserve(self, *sizes: int) -> list[int]:
        """Return addresses for arrays of these sizes, in place of all the earlier ones."""
        *offsets, size = offsets_of(sizes)
        if size > self._size:
            self._stream.wait()
            self.memory, self._size = None, -1  # This frees the smaller memory first.
            self.memory, self._size = self._card.allocate(size + size // 4), size + size // 4
        return [self.memory.ptr + offset for offset in offsets]

    def put(self, *arrays: Array) -> list[int]:
        """Upload some small arrays in one copy, and return their addresses."""
        sizes = [array.nbytes for array in arrays]
        addresses = self.reserve(*sizes)
        joined = b"".join([x.tobytes().ljust(aligned(x.nbytes), b"\0") for x in arrays])
        self._stream.upload(addresses[0], np.frombuffer(joined, np.uint8))
        return addresses
