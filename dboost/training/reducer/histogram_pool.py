"""The histograms that the reducer keeps for subtraction. Nothing else in the reducer touches their cells."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.splitting import SplitParams, find_splits
from dboost.learning.histograms import Histograms
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.partition import cut

_MOST_THREADS, _CELLS_PER_THREAD = 8, 40_000
_CACHED_CELLS = 2**16  # This many stay in the cache between being written and being searched.


class HistogramPool:
    """Keeps each histogram in a slot of one buffer. Evicting one costs another fill, and changes no tree."""

    def __init__(self, layout: BinLayout, batch: int, memory: int, threads: int) -> None:
        self.batch = batch
        """The most histograms that one pass fills. This many slots are free between passes."""
        slots = max(2 * batch, min(2**13, memory // layout.histogram_bytes))
        self._cells = np.empty((slots, *layout.histogram_shape), np.int64)
        self._slots, self._free = list(range(slots))[::-1], list[int]()
        self._threads = min(_MOST_THREADS, threads)
        self._helpers = ThreadPoolExecutor(self._threads, thread_name_prefix="dboost-splits")

    def search(
        self,
        nodes: Array,
        siblings: Array,
        histograms: Histograms,
        features: Array,
        allowed: Array,
        rules: SplitParams,
    ) -> None:
        """Keep the histograms that a pass filled, and find splits as `dboost.kernels.splitting.find_splits` does.

        Large histograms are searched on several threads. The shards wait meanwhile.
        """
        count, size = len(siblings), self._cells.shape[1]
        nodes["slot"][siblings[:, 0]] = slots = np.array([self._free.pop() for _ in range(count)])
        step = max(1, _CACHED_CELLS // size)

        def in_steps(indices: range) -> None:
            for start in indices[::step]:
                some = slice(start, min(start + step, indices.stop))
                histograms.write(some, self._cells, slots[some])
                find_splits(nodes, siblings[some], self._cells, features, allowed[some], rules)

        own, *others = cut(range(count), min(self._threads, 1 + count * size // _CELLS_PER_THREAD))
        helping = [self._helpers.submit(in_steps, indices) for indices in others]
        in_steps(own)
        for future in helping:
            future.result()

    def reset(self) -> None:
        self._free = self._slots.copy()

    def release(self, nodes: Array, ids: Array) -> None:
        self._free += [slot for slot in nodes["slot"][ids].tolist() if slot >= 0]
        nodes["slot"][ids] = -1

    def make_room(self, nodes: Array) -> None:
        if (lacking := self.batch - len(self._free)) > 0:
            self.release(nodes, np.flatnonzero(nodes["slot"] >= 0)[-lacking:])
