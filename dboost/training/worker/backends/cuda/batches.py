"""Where a backend's pages are during a pass on a card.

The first pages stay on the card. If they do not all fit, the others stream through two *stages* in turn. A stage
has pinned memory and a stream of its own, so the host fills one, and the card copies it, while the other computes.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.cuda.card import MOST_CARD_SLOTS, Buffer, Card, CardStream, aligned, offsets_of
from dboost.cuda.pages import CARD_ARRAYS, CARD_PAGE, CHUNK_ROWS, TILE, Pages, Unpacking, unpack_pages
from dboost.cuda.routing import ENTRY, Lists
from dboost.kernels.jit import Array
from dboost.learning.scratch import Scratch
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.resources import PageArray, Resources
from dboost.training.worker.backends.cuda.mirrors import DTYPES, CardCopies, Mirrored, card_arrays
from dboost.training.worker.row_state import PageState

_MOST_STAGE_BYTES = 512 * 2**20
_MOST_ENTRIES = 2**31 - 1  # Positions in the lists are int32.


class Batch(NamedTuple):
    """Some pages that are on the card, and what a kernel needs to work on them."""

    stream: CardStream
    pages: Pages
    lists: Lists
    spare: Buffer


class _Footprint(NamedTuple):
    """What one page takes on a card."""

    state: PageState
    sizes: dict[str, int]
    """The bytes of each of the `CARD_ARRAYS`."""
    entries: int
    """The most rows that a pass can list. Only training pages are listed."""

    @classmethod
    def of(cls, state: PageState, features: int) -> "_Footprint":
        sizes, rows = dict.fromkeys(CARD_ARRAYS, 0), state.page.rows
        for name, array in card_arrays(state).items():
            sizes[name] = math.prod(array.shape) * np.dtype(DTYPES[name]).itemsize
        sizes["by_row"], sizes["by_column"] = rows * (features + -features % TILE), rows * features
        return cls(state, sizes, math.prod(state.scores.shape) if sizes["node_ids"] else 0)

    @property
    def size(self) -> int:
        entry_bytes = ENTRY.itemsize + 4 * MOST_CARD_SLOTS // CHUNK_ROWS
        return sum(map(aligned, self.sizes.values())) + self.entries * entry_bytes


class _Placement:
    """Lays some pages out in one block of memory: their arrays kind by kind, then their table and the lists."""

    def __init__(self, pages: Sequence[_Footprint], features: int, keeps_bins: bool) -> None:
        """Without `keeps_bins`, the pages' bundled bins share one buffer, so each is unpacked before the next."""
        self.states, self._features = [page.state for page in pages], features
        self._outputs = self.states[0].scores.shape[0]
        self._page_chunks = max(-(-state.page.rows // CHUNK_ROWS) for state in self.states)
        self._sizes = {name: [page.sizes[name] for page in pages] for name in CARD_ARRAYS}
        self.offsets: dict[str, list[int]] = {}
        """Where each page's array begins, and then where the last ends."""
        end = 0
        for name in (*DTYPES, "by_row", "by_column"):
            own = offsets_of(self._sizes[name])
            if name == "bins" and not keeps_bins:
                own = [*[0] * len(pages), aligned(max(self._sizes[name]))]
            self.offsets[name], end = [end + offset for offset in own], end + own[-1]
        self.copied_size = self.offsets["by_row"][0]
        entries = sum(page.entries for page in pages)
        blocks = self._outputs * self._page_chunks * len(pages) if entries else 0
        slots = MOST_CARD_SLOTS
        lists = ENTRY.itemsize * entries, 4 * slots * blocks, 8 * slots, 8 * (slots + 1)
        _, self._table, *self._lists, self.size = offsets_of([end, CARD_PAGE.itemsize * len(pages), *lists])

    def describe(self, address: int, stream: CardStream) -> tuple[Pages, Lists]:
        """Make a block of memory ready for these pages, apart from their arrays."""
        table = np.empty(len(self.states), CARD_PAGE)
        table["rows"] = [state.page.rows for state in self.states]
        table["first_row"] = [state.page.span.start for state in self.states]
        for name, offsets in self.offsets.items():
            table[name] = np.where(self._sizes[name], address + np.array(offsets[:-1]), 0)
        stream.upload(address + self._table, table)
        lists = Lists(*(address + offset for offset in self._lists))
        stream.zero(lists.totals, 8 * MOST_CARD_SLOTS)
        chunks = self._page_chunks * len(table)
        return Pages(address + self._table, chunks, self._page_chunks, self._outputs, self._features), lists


class _Unpacker:
    def __init__(self, card: Card, layout: BinLayout) -> None:
        digits, self._width, self._buffer = layout.bundles.digits, layout.width, Buffer(card)
        tiles, positions = np.divmod(digits["bundle"], layout.width)
        table = np.column_stack([tiles, positions, digits["step"], digits["bins"]])
        (self._digits_at,) = self._buffer.put(table)

    def unpack(self, stream: CardStream, pages: Pages) -> None:
        stream.launch(unpack_pages, (pages.chunks, 1), Unpacking(pages, self._digits_at, self._width))


class _Resident:
    """The pages that stay on the card."""

    def __init__(self, resources: Resources, card: Card, placement: _Placement, unpacker: _Unpacker) -> None:
        self._resources, self._memory = resources, card.allocate(placement.size)
        address, stream, scratch = self._memory.ptr, card.stream, Scratch()
        self.batch = Batch(stream, *placement.describe(address, stream), Buffer(card))
        self._copies = {name: CardCopies(stream) for name in DTYPES}
        self._mirrored: list[Mirrored] = []
        one_page = self.batch.pages._replace(chunks=self.batch.pages.page_chunks)
        for index, state in enumerate(placement.states):
            uploaded = []
            for name, array in card_arrays(state).items():
                if isinstance(array, Mirrored):
                    array.attach(self._copies[name], address + placement.offsets[name][index])
                    self._mirrored.append(array)
                else:
                    stream.upload(address + placement.offsets[name][index], array.load(scratch))
                    uploaded.append(array)
            unpacker.unpack(stream, one_page._replace(table=one_page.table + index * CARD_PAGE.itemsize))
            # An array from disk lies in a buffer that the next page reuses, so its upload must end first.
            if any(array.resident is None for array in uploaded):
                stream.wait()
            resources.check_alive()
        stream.wait()

    def run(self, work: Callable[[Batch], None], reads: Collection[str], writes: Collection[str]) -> None:
        for name in reads:
            if outdated := self._copies[name].outdated:
                self._resources.map_reduce(Mirrored.upload, list(outdated))
                outdated.clear()
        work(self.batch)
        for name in writes:
            self._copies[name].outdated.clear()
            self._copies[name].writes += 1

    def return_to_host(self) -> None:
        self._resources.map_reduce(Mirrored.detach, self._mirrored)


class _Stage:
    """Takes one batch of streamed pages at a time."""

    def __init__(
        self, resources: Resources, card: Card, placements: Sequence[_Placement], unpacker: _Unpacker
    ):
        self._resources, self._unpacker, self._stream = resources, unpacker, card.new_stream()
        self._memory, self._spare = card.allocate(max(x.size for x in placements)), Buffer(card, self._stream)
        self._pinned = card.allocate_pinned(max(x.copied_size for x in placements))
        self._unsaved: list[_Part] = []

    def begin(
        self,
        placement: _Placement,
        work: Callable[[Batch], None],
        reads: Collection[str],
        writes: Collection[str],
    ) -> None:
        stream, address = self._stream, self._memory.ptr
        self._resources.map_reduce(_Part.load, list(self._parts(placement, reads)))
        pages, lists = placement.describe(address, stream)
        for name in reads:
            start, *_, stop = placement.offsets[name]
            stream.upload(address + start, self._pinned[start:stop])
        self._unpacker.unpack(stream, pages)
        work(Batch(stream, pages, lists, self._spare))
        for name in writes:
            start, *_, stop = placement.offsets[name]
            stream.download(self._pinned[start:stop], address + start)
        self._unsaved = list(self._parts(placement, writes))

    def end(self) -> None:
        """Wait for the batch, and save what it has written."""
        unsaved, self._unsaved = self._unsaved, []
        self._stream.wait()
        self._resources.map_reduce(_Part.save, unsaved)

    def _parts(self, placement: _Placement, names: Collection[str]) -> "Iterator[_Part]":
        for index, state in enumerate(placement.states):
            for name, array in card_arrays(state).items():
                if name in names:
                    offset = placement.offsets[name][index]
                    yield _Part(array, np.ndarray(array.shape, DTYPES[name], self._pinned, offset))


@dataclass(frozen=True)
class _Part:
    """One array of a streamed page, and its place in pinned memory."""

    stored: PageArray
    pinned: Array

    def load(self, scratch: Scratch) -> None:
        np.copyto(self.pinned, self.stored.load(scratch))

    def save(self, scratch: Scratch) -> None:
        self.stored.save(self.pinned)


class CardPages:
    """Places one backend's pages, in at most about `room` bytes of a card's memory."""

    def __init__(
        self, resources: Resources, card: Card, states: Sequence[PageState], layout: BinLayout, room: int
    ) -> None:
        self._card, unpacker = card, _Unpacker(card, layout)
        pages = [_Footprint.of(state, len(layout)) for state in states]
        stage_bytes = min(_MOST_STAGE_BYTES, room // 8, resources.budget.working // 8)
        all_fit = sum(page.size for page in pages) <= room
        staying = _first_batch(pages, room if all_fit else room - 2 * stage_bytes)
        self._streamed: list[_Placement] = []
        done = len(staying)
        while done < len(pages):
            batch = _first_batch(pages[done:], stage_bytes) or [pages[done]]
            self._streamed.append(_Placement(batch, len(layout), keeps_bins=True))
            done += len(batch)
        self._stages = [_Stage(resources, card, self._streamed, unpacker) for _ in self._streamed[:2]]
        self._resident = None
        if staying:
            placement = _Placement(staying, len(layout), keeps_bins=False)
            self._resident = _Resident(resources, card, placement, unpacker)

    def run(self, work: Callable[[Batch], None], reads: Collection[str], writes: Collection[str]) -> None:
        """Call `work` on each batch, with the bins and the arrays that it reads on the card.

        All of it comes after what is now on the card's main stream, and before what is put there next.
        """
        if self._stages:
            self._card.stream.wait()
        if self._resident:
            self._resident.run(work, reads, writes)
        for index, placement in enumerate(self._streamed):
            (stage := self._stages[index % 2]).end()
            stage.begin(placement, work, ["bins", *reads], writes)
        for stage in self._stages:
            stage.end()

    def return_to_host(self) -> None:
        """Bring the host's row state up to date, so that this object can be dropped."""
        if self._resident:
            self._resident.return_to_host()


def _first_batch(pages: Sequence[_Footprint], room: int) -> Sequence[_Footprint]:
    """Return as many of the first pages as fit this many bytes."""
    size = entries = 0
    for count, page in enumerate(pages):
        size, entries = size + page.size, entries + page.entries
        if size > room or entries > _MOST_ENTRIES:
            return pages[:count]
    return pages
