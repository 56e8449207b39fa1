"""Row state that has a copy on a card. Whichever side has changed it last, the other gets it when it next reads."""

from dataclasses import dataclass, field

import numpy as np

from dboost.cuda.card import CardStream
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.training.protocol.resources import PageArray
from dboost.training.worker.row_state import PageState, TrainingState, overwrite


@dataclass(eq=False)
class CardCopies:
    """The state of one kind of array, such as the scores, in all the pages that stay on a card."""

    stream: CardStream
    writes: int = 0
    """How many passes on the card have written them."""
    outdated: "set[Mirrored]" = field(default_factory=set)
    """Those that the host has changed since."""


class Mirrored:
    """A page's array on the host, which may also have an address on the card."""

    resident = None

    def __init__(self, host: PageArray) -> None:
        self._host, self.shape = host, host.shape
        self._copies: CardCopies | None = None
        self._address = self._writes_seen = 0

    def attach(self, copies: CardCopies, address: int) -> None:
        self._copies, self._address, self._writes_seen = copies, address, copies.writes
        copies.outdated.add(self)

    def detach(self, scratch: Scratch) -> None:
        self._fetch(scratch)
        self._copies = None

    def upload(self, scratch: Scratch) -> None:
        assert self._copies
        self._copies.stream.upload(self._address, self._host.load(scratch))
        self._copies.stream.wait()

    def blank(self, scratch: Scratch) -> Array:
        return self._host.blank(scratch)

    def load(self, scratch: Scratch) -> Array:
        fetched = self._fetch(scratch)
        return self._host.load(scratch) if fetched is None else fetched

    def part(self, start: int, stop: int) -> Array:
        return self.load(Scratch())[start:stop]

    def save(self, array: Array) -> None:
        self._host.save(array)
        if self._copies:
            self._writes_seen = self._copies.writes
            self._copies.outdated.add(self)

    def expect(self) -> None:
        self._host.expect()

    def _fetch(self, scratch: Scratch) -> Array | None:
        """Download the array and return it, if the card has written it since the host last had it."""
        if not self._copies or self._writes_seen == self._copies.writes:
            return None
        self._copies.stream.download(array := self._host.blank(scratch), self._address)
        self._copies.stream.wait()
        self._host.save(array)
        self._writes_seen = self._copies.writes
        return array


@dataclass(eq=False)
class CardTrainingState(TrainingState):
    """A card gives each row a node id, where the CPU keeps lists. The host's lists only serve to start a round."""

    stored_node_ids: PageArray

    def arrays(self) -> dict[str, PageArray]:
        return super().arrays() | {"node_ids": self.stored_node_ids}

    def move_to_roots(self, weights: Array, scratch: Scratch) -> None:
        super().move_to_roots(weights, scratch)
        self.take_node_ids_from_lists(scratch)

    def take_node_ids_from_lists(self, scratch: Scratch) -> None:
        overwrite(self.stored_node_ids, super().node_ids(scratch), scratch)

    def node_ids(self, scratch: Scratch) -> Array:
        return self.stored_node_ids.load(scratch)


DTYPES = {
    "bins": np.uint8,
    "labels": np.float64,
    "weights": np.float64,
    "row_numbers": np.int64,
    "scores": np.float64,
    "grad_hess": np.float32,
    "node_ids": np.uint32,
}
"""The arrays of a `PageState` that a card uses."""


def card_arrays(state: PageState) -> dict[str, PageArray]:
    return {name: array for name, array in state.arrays().items() if name in DTYPES}
