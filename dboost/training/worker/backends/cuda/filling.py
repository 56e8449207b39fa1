"""The pass that moves rows down the trees and fills histograms, on a card."""

import numpy as np

from dboost.cuda.card import MOST_CARD_SLOTS, Buffer, Card, CardHistograms
from dboost.cuda.histograms import TILE_BYTES, Collecting, Filling, collect_histograms, fill_histograms
from dboost.cuda.pages import TILE
from dboost.cuda.routing import Listing, Splits, find_starts, list_rows, move_rows
from dboost.kernels.routing import Routing
from dboost.learning.histograms import Histograms
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import HistogramRequest
from dboost.training.worker.backends.cuda.batches import Batch, CardPages

_MOST_HISTOGRAM_BYTES = 256 * 2**20


def _tiles(layout: BinLayout) -> int:
    return -(-len(layout) // TILE)


class CardFiller:
    def __init__(self, card: Card) -> None:
        self._card, self._tables, self._histograms, self._collected = card, *(Buffer(card) for _ in range(3))

    def capacity(self, layout: BinLayout) -> int:
        room = min(_MOST_HISTOGRAM_BYTES, self._card.free_bytes() // 16)
        return max(2, min(MOST_CARD_SLOTS, room // (_tiles(layout) * TILE_BYTES)))

    def move(self, pages: CardPages, routing: Routing) -> None:
        *splits, no_slots = self._tables.put(*routing, np.full(2 * len(routing.lefts), -1, np.int32))

        def work(batch: Batch) -> None:
            job = Listing(batch.pages, Splits(*splits), no_slots, 0, batch.lists)
            batch.stream.launch(move_rows, (batch.pages.chunks, batch.pages.outputs), job)

        pages.run(work, ["node_ids"], ["node_ids"])

    def fill(
        self, pages: CardPages, layout: BinLayout, routing: Routing, wanted: HistogramRequest
    ) -> CardHistograms:
        """Move the rows, and start to fill the wanted histograms. Every feature is filled."""
        slots, tiles, sweeps = len(wanted.nodes), _tiles(layout), wanted.precision.cell_words
        assert slots <= MOST_CARD_SLOTS
        slot_of_node_id = np.full(2 * len(routing.lefts), -1, np.int32)
        slot_of_node_id[2 * wanted.nodes] = np.arange(slots)
        (histograms,) = self._histograms.reserve(size := slots * tiles * TILE_BYTES)
        self._card.stream.zero(histograms, size)
        *splits, slot_table = self._tables.put(*routing, slot_of_node_id)
        fill_grid = max(1, self._card.processors // (tiles * sweeps)), tiles * sweeps

        def work(batch: Batch) -> None:
            listing = Listing(batch.pages, Splits(*splits), slot_table, slots, batch.lists)
            stream, grid = batch.stream, (batch.pages.chunks, batch.pages.outputs)
            stream.launch(move_rows, grid, listing)
            stream.launch(find_starts, (1, 1), listing)
            stream.launch(list_rows, grid, listing)
            filling = Filling(batch.lists, slots, histograms, tiles, sweeps, *wanted.precision.scales)
            stream.launch(fill_histograms, fill_grid, filling)

        pages.run(work, ["node_ids", "grad_hess"], ["node_ids"])
        return CardHistograms(self._card, self._histograms.memory)

    def download(self, histograms: CardHistograms, layout: BinLayout, slots: int) -> Histograms:
        cells, stream = np.empty((slots, *layout.histogram_shape), np.int64), self._card.stream
        offsets, result = self._collected.reserve(layout.offsets.nbytes, cells.nbytes)
        stream.upload(offsets, layout.offsets)
        stream.launch(
            collect_histograms, (len(layout), slots), Collecting(histograms.memory.ptr, offsets, result)
        )
        stream.download(cells, result)
        stream.wait()
        return Histograms.of(cells)
