"""The histograms that the reducer keeps for subtraction. Nothing else in the reducer touches their cells."""

import math
from functools import partial
from typing import Any

import numpy as np

from dboost.kernels.feature_choice import FeatureChoice
from dboost.kernels.jit import Array
from dboost.kernels.levels import SearchBuffers, adopt_splits, find_splits
from dboost.kernels.splitting import NODE, SplitParams
from dboost.learning.histograms import Histograms
from dboost.learning.threads import Helpers
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import AnyHistograms

_MOST_KEPT = 2**13
_MOST_THREADS, _CELLS_PER_THREAD = 16, 40_000


class HistogramPool:
    """Keeps each histogram in a slot of one buffer. One that finds no slot costs another fill, and changes no tree.

    The slots take half of `memory`, or up to all of it if there would be fewer than two. They are on the host,
    unless the histograms come on a card.
    """

    def __init__(self, layout: BinLayout, batch: int, memory: int, threads: int) -> None:
        self.batch = batch
        """The most histograms that one pass fills."""
        affordable = memory // layout.histogram_bytes
        self.slots = min(_MOST_KEPT, affordable, max(2, affordable // 2))
        self._layout, self._threads = layout, threads
        self._search: Any = None

    def search(
        self,
        nodes: Array,
        fills: Array,
        histograms: AnyHistograms,
        features: Array,
        choice: FeatureChoice,
        rules: SplitParams,
    ) -> None:
        """Give the nodes of these fills their best splits, and keep the histograms of those that have slots."""
        self._search = self._search or self._search_for(histograms)
        found = self._search.find(nodes, fills, histograms, features, choice, rules)
        adopt_splits(nodes, fills, found, rules)

    def _search_for(self, histograms: AnyHistograms) -> object:
        if isinstance(histograms, Histograms):
            return HostSearch(self._layout, self.slots, self._threads)
        from dboost.training.reducer.card_search import CardSearch

        return CardSearch(self._layout, self.slots, histograms.card)


class HostSearch:
    def __init__(self, layout: BinLayout, slots: int, threads: int) -> None:
        self._cells = layout.histogram_shape[0]
        self._kept = np.empty((slots, 3 * self._cells), np.int64)
        # The cost of large categories rounds differently if the features before them are searched apart.
        self._most_ranges = 1 if layout.has_large_categories else len(layout)
        self._buffers = [SearchBuffers.of(len(layout)) for _ in range(min(_MOST_THREADS, threads))]
        self._helpers = Helpers()

    def find(
        self,
        nodes: Array,
        fills: Array,
        histograms: Histograms,
        features: Array,
        choice: FeatureChoice,
        rules: SplitParams,
    ) -> Array:
        """Return the splits as `adopt_splits` takes them.

        Large histograms are searched on several threads, which divide the features too if the fills are few.
        """
        count = len(fills)
        threads = min(len(self._buffers), 1 + count * self._cells // _CELLS_PER_THREAD)
        ranges = min(self._most_ranges, threads // math.gcd(count, threads) if count < 4 * threads else 1)
        found = np.empty((count, ranges, 2), NODE)
        partials, taken = histograms.addresses(), np.zeros(1, np.int64)
        search = partial(
            find_splits, nodes, fills, partials, self._kept, features, choice, rules, found, taken
        )
        self._helpers.run(search, self._buffers[:threads])
        return found
