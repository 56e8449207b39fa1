"""Growing one round's trees from merged histograms."""

import numpy as np

from dboost.kernels.histograms import COUNT, keep_histograms
from dboost.kernels.jit import Array
from dboost.kernels.splitting import Rules, find_splits
from dboost.training.constraints import Constraints, FeatureChoice
from dboost.training.frontier import Frontier
from dboost.training.layout import Layout
from dboost.training.messages import Descend, Shards
from dboost.training.opening import OpenRound
from dboost.training.specs import FitSpec, HistogramOrder, Routing

_CATEGORY_SMOOTHING = 10.0
_CATEGORY_COST = 1.0  # By chance alone the best set gains about 2 / pi units of noise for each category.


class HistogramPool:
    """The histograms kept for subtraction. A node that loses its own costs one more fill, never a change."""

    def __init__(self, layout: Layout, batch: int, memory: int) -> None:
        self.batch = batch
        """The most histograms that one pass fills. This many slots are free between passes."""
        slots = max(2 * batch, min(2**16, memory // layout.histogram_bytes))
        self.cells = np.empty((slots, *layout.histogram_shape), np.int64)
        self._free: list[int] = []

    def reset(self) -> None:
        self._free = list(range(len(self.cells)))[::-1]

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
        opened: OpenRound,
        pool: HistogramPool,
        shards: Shards,
    ) -> None:
        learning, scales, noise = spec.learning, opened.scales, opened.noise
        self._features, self._opened, self._pool, self._shards = constraints.features, opened, pool, shards
        self.frontier = Frontier(learning, spec.objective, number)
        self._choice = FeatureChoice(learning, constraints, self.frontier.nodes)
        self.rules = Rules(
            gradient_step=spec.gradient_unit / scales.gradient,
            hessian_step=1 / scales.hessian,
            reg_lambda=learning.reg_lambda,
            reg_alpha=learning.reg_alpha,
            min_child_weight=learning.min_child_weight,
            min_samples_leaf=learning.min_samples_leaf,
            min_split_gain=-np.inf if learning.prune else learning.min_split_gain,
            category_smoothing=_CATEGORY_SMOOTHING,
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

    def _examine_roots(self, roots: Array, histograms: Array | None) -> None:
        histograms = self._fill(roots) if histograms is None else histograms
        self.frontier.nodes["sums"][roots] = histograms[:, : self._features["stop"][0]].sum(axis=1)
        self._keep(roots, histograms, np.full(len(roots), -1, np.int32))
        self._find_splits(roots)

    def _examine_children(self, parents: Array, children: Array) -> None:
        """Fill the smaller child, and get the larger by subtraction if the parent's histogram is kept."""
        nodes = self.frontier.nodes
        counts = nodes["sums"][children, COUNT]
        smaller = children[:, 0] + (counts[:, 1] < counts[:, 0])
        larger = children.sum(axis=1) - smaller
        inherited = nodes["slot"][larger] = nodes["slot"][parents]
        nodes["slot"][parents] = -1
        ids = np.concatenate([smaller, larger[inherited < 0]])
        parent_slots = np.concatenate([inherited, inherited[inherited < 0]])
        by_output = np.argsort(nodes["output"][ids], kind="stable")
        self._keep(ids[by_output], self._fill(ids[by_output]), parent_slots[by_output])
        self._find_splits(children.ravel())

    def _fill(self, ids: Array) -> Array:
        nodes = self.frontier.nodes
        order = HistogramOrder(ids, nodes["output"][ids], self._opened.scales)
        return self._shards.ask(Descend(Routing.of(nodes), order))

    def _keep(self, ids: Array, histograms: Array, parent_slots: Array) -> None:
        slots = self.frontier.nodes["slot"][ids] = np.array(self._pool.take(len(ids)), np.int32)
        keep_histograms(np.require(histograms, requirements="W"), slots, parent_slots, self._pool.cells)

    def _find_splits(self, ids: Array) -> None:
        nodes = self.frontier.nodes
        find_splits(
            nodes, ids, self._pool.cells, self._features, self._choice.allowed(nodes, ids), self.rules
        )
        self._pool.release(nodes, ids[(nodes["feature"][ids] < 0) | ~self.frontier.children_may_split(ids)])
        self._pool.make_room(nodes)
