"""Growing one round's trees from merged histograms."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dboost.kernels.cells import COUNT
from dboost.kernels.jit import Array
from dboost.kernels.splitting import Rules, find_splits
from dboost.learning.histograms import Histograms
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.messages import FitSpec, HistogramRequest, Routing
from dboost.training.protocol.partition import cut
from dboost.training.protocol.requests import Shards
from dboost.training.reducer.constraints import Constraints, FeatureChoice
from dboost.training.reducer.frontier import Frontier
from dboost.training.reducer.round_start import StartedRound
from dboost.training.worker.requests import BuildHistograms

_MOST_THREADS, _CELLS_PER_THREAD = 8, 40_000
_CACHED_CELLS = 2**16  # This many stay in the cache between being written and being searched.
_CATEGORY_SMOOTHING = 10.0
_CATEGORY_COST = 1.0  # By chance alone the best set gains about 2 / pi units of noise for each category.


class HistogramPool:
    """The histograms kept for subtraction. A node that loses its own costs one more fill, never a change."""

    def __init__(self, layout: BinLayout, batch: int, memory: int, threads: int) -> None:
        self.batch = batch
        """The most histograms that one pass fills. This many slots are free between passes."""
        slots = max(2 * batch, min(2**13, memory // layout.histogram_bytes))
        self.cells = np.empty((slots, *layout.histogram_shape), np.int64)
        self._slots, self._free = list(range(slots))[::-1], list[int]()
        self._threads = min(_MOST_THREADS, threads)
        self._helpers = ThreadPoolExecutor(self._threads, thread_name_prefix="dboost-splits")

    def spread(self, work: Callable[[slice], None], count: int) -> None:
        """Work through this many histograms, on more threads if they are large. The shards wait meanwhile."""
        size = self.cells.shape[1]
        step = max(1, _CACHED_CELLS // size)

        def in_steps(indices: range) -> None:
            for start in indices[::step]:
                work(slice(start, min(start + step, indices.stop)))

        own, *others = cut(range(count), min(self._threads, 1 + count * size // _CELLS_PER_THREAD))
        helping = [self._helpers.submit(in_steps, indices) for indices in others]
        in_steps(own)
        for future in helping:
            future.result()

    def reset(self) -> None:
        self._free = self._slots.copy()

    def take(self, count: int) -> list[int]:
        return [self._free.pop() for _ in range(count)]

    def release(self, nodes: Array, ids: Array) -> None:
        self._free += [slot for slot in nodes["slot"][ids].tolist() if slot >= 0]
        nodes["slot"][ids] = -1

    def make_room(self, nodes: Array) -> None:
        if (lacking := self.batch - len(self._free)) > 0:
            self.release(nodes, np.flatnonzero(nodes["slot"] >= 0)[-lacking:])


class Grower:
    """All outputs' trees grow in the same passes. How nodes are batched changes the cost, never the trees."""

    def __init__(
        self,
        spec: FitSpec,
        constraints: Constraints,
        number: int,
        opened: StartedRound,
        pool: HistogramPool,
        shards: Shards,
        likely_gain: float,
    ) -> None:
        params, scales, noise = spec.params, opened.scales, opened.noise
        self._features, self._opened, self._pool, self._shards = constraints.features, opened, pool, shards
        self.frontier = Frontier(params, spec.objective, number, likely_gain)
        self._choice = FeatureChoice(params, constraints, self.frontier.nodes)
        self.rules = Rules(
            gradient_step=spec.gradient_unit / scales.gradient,
            hessian_step=1 / scales.hessian,
            reg_lambda=params.reg_lambda,
            reg_alpha=params.reg_alpha,
            min_child_weight=params.min_child_weight,
            min_samples_leaf=params.min_samples_leaf,
            min_split_gain=-np.inf if params.prune else params.min_split_gain,
            category_smoothing=_CATEGORY_SMOOTHING * spec.penalty_scale,
            category_cost=_CATEGORY_COST * noise.dispersion * spec.gradient_unit**2 if noise else 0.0,
        )

    def grow(self) -> Array:
        """Returns the round's nodes."""
        frontier, batch = self.frontier, self._pool.batch
        self._pool.reset()
        for start in range(0, len(frontier.roots), batch):
            self._examine_roots(frontier.roots[start : start + batch], self._opened.root_histograms)
        while len(waiting := frontier.waiting()):
            fills = frontier.children_may_split(waiting) * (1 + (frontier.nodes["slot"][waiting] < 0))
            count = np.searchsorted(np.cumsum(fills), batch, side="right")
            children = frontier.split(waiting[:count], self._features, self.rules)
            if (deeper := fills[:count] > 0).any():
                self._examine_children(waiting[:count][deeper], children[deeper])
        return frontier.nodes

    def _examine_roots(self, roots: Array, histograms: Histograms | None) -> None:
        self._examine(roots, np.full(len(roots), -1), histograms or self._fill(roots))

    def _examine_children(self, parents: Array, children: Array) -> None:
        """Fill the smaller child, and get the larger by subtraction if the parent's histogram is kept."""
        nodes = self.frontier.nodes
        counts = nodes["sums"][children, COUNT]
        smaller = children[:, 0] + (counts[:, 1] < counts[:, 0])
        larger = children.sum(axis=1) - smaller
        nodes["slot"][larger] = nodes["slot"][parents]
        nodes["slot"][parents] = -1
        lacking = nodes["slot"][larger] < 0
        ids = np.concatenate([smaller, larger[lacking]])
        siblings = np.concatenate([np.where(lacking, -1, larger), np.full(lacking.sum(), -1)])
        by_output = np.argsort(nodes["output"][ids], kind="stable")
        self._examine(ids[by_output], siblings[by_output], self._fill(ids[by_output]))

    def _fill(self, ids: Array) -> Histograms:
        nodes = self.frontier.nodes
        order = HistogramRequest(ids, nodes["output"][ids], self._opened.scales)
        return self._shards.ask(BuildHistograms(Routing.of(nodes), order))

    def _examine(self, filled: Array, siblings: Array, histograms: Histograms) -> None:
        """Find the splits of the filled nodes, and of the siblings that hold their parent's histogram (or -1)."""
        nodes, cells = self.frontier.nodes, self._pool.cells
        nodes["slot"][filled] = slots = np.array(self._pool.take(len(filled)))
        pairs = np.stack([filled, siblings], axis=1)
        allowed = self._choice.allowed(nodes, pairs.ravel()).reshape(len(pairs), 2, -1)

        def work(some: slice) -> None:
            histograms.write(some, cells, slots[some])
            find_splits(nodes, pairs[some], cells, self._features, allowed[some], self.rules)

        self._pool.spread(work, len(filled))
        ids = pairs[pairs >= 0]
        self._pool.release(nodes, ids[(nodes["feature"][ids] < 0) | ~self.frontier.children_may_split(ids)])
        self._pool.make_room(nodes)
