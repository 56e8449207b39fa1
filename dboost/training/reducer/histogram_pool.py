"""The histograms that the reducer keeps for subtraction. Nothing else in the reducer touches their cells."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.levels import SearchBuffers, adopt_splits, find_splits
from dboost.kernels.splitting import NODE, SplitParams
from dboost.learning.histograms import Histograms
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.partition import cut
from dboost.training.reducer.constraints import Constraints

_MOST_SLOTS = 2**13
_MOST_THREADS, _CELLS_PER_THREAD = 16, 40_000


class HistogramPool:
    """Keeps each histogram in a slot of one buffer. One that finds no slot costs another fill, and changes no tree.

    The slots take half of `memory`, or up to all of it if there would be fewer than two.
    """

    def __init__(self, layout: BinLayout, batch: int, memory: int, threads: int) -> None:
        self.batch = batch
        """The most histograms that one pass fills."""
        affordable = memory // layout.histogram_bytes
        self.slots = min(_MOST_SLOTS, affordable, max(2, affordable // 2))
        self._cells = layout.histogram_shape[0]
        self._kept = np.empty((self.slots, 3 * self._cells), np.int64)
        # The cost of large categories rounds differently if the features before them are searched apart.
        self._most_ranges = 1 if layout.large_categories.any() else len(layout)
        self._buffers = [SearchBuffers.of(len(layout)) for _ in range(min(_MOST_THREADS, threads))]
        self._helpers = ThreadPoolExecutor(len(self._buffers), thread_name_prefix="dboost-splits")

    def search(
        self, nodes: Array, fills: Array, histograms: Histograms, constraints: Constraints, rules: SplitParams
    ) -> None:
        """Give the nodes of these fills their best splits, and keep the histograms of those that have slots.

        Large histograms are searched on several threads, which divide the features too if the fills are few.
        """
        count = len(fills)
        threads = min(len(self._buffers), 1 + count * self._cells // _CELLS_PER_THREAD)
        ranges = min(self._most_ranges, threads // math.gcd(count, threads) if count < 4 * threads else 1)
        found = np.empty((count, ranges, 2), NODE)
        features, choice, partials = constraints.features, constraints.choice, histograms.addresses()

        def search_tasks(tasks: range, buffers: SearchBuffers, _: Histograms = histograms) -> None:
            """The last argument keeps the addresses valid, even if the calling thread is interrupted."""
            find_splits(
                nodes,
                fills,
                partials,
                self._kept,
                features,
                choice,
                rules,
                found,
                tasks[0],
                tasks[-1],
                buffers,
            )

        own, *others = cut(range(count * ranges), threads)
        helping = [
            self._helpers.submit(search_tasks, tasks, buffers)
            for tasks, buffers in zip(others, self._buffers[1:], strict=False)
        ]
        search_tasks(own, self._buffers[0])
        for future in helping:
            future.result()
        adopt_splits(nodes, fills, found, rules)
