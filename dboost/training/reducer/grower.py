"""Growing one round's trees from merged histograms."""

import numpy as np

from dboost.kernels.cells import COUNT
from dboost.kernels.jit import Array
from dboost.kernels.splitting import SplitParams
from dboost.learning.histograms import Histograms
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import HistogramRequest, Routing
from dboost.training.protocol.requests import Shards
from dboost.training.reducer.constraints import Constraints, FeatureChoice
from dboost.training.reducer.frontier import Frontier
from dboost.training.reducer.histogram_pool import HistogramPool
from dboost.training.reducer.round_start import StartedRound
from dboost.training.worker.requests import BuildHistograms

_CATEGORY_SMOOTHING = 10.0
_CATEGORY_COST = 1.0  # By chance alone the best set gains about 2 / pi units of noise for each category.


class Grower:
    """Grows the trees of all outputs in the same passes. Batching nodes changes the cost, never the trees."""

    def __init__(
        self,
        spec: FitSpec,
        constraints: Constraints,
        number: int,
        started: StartedRound,
        pool: HistogramPool,
        shards: Shards,
        likely_gain: float,
    ) -> None:
        params, scales, noise = spec.params, started.scales, started.noise
        self._features, self._started, self._pool, self._shards = constraints.features, started, pool, shards
        self.frontier = Frontier(spec, number, likely_gain)
        self._choice = FeatureChoice(params, constraints, self.frontier.nodes)
        self.rules = SplitParams(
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
        """Split nodes until none is left to split, and return all the round's nodes."""
        frontier, batch = self.frontier, self._pool.batch
        self._pool.reset()
        for start in range(0, len(frontier.roots), batch):
            self._examine_roots(frontier.roots[start : start + batch], self._started.root_histograms)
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
        wanted = HistogramRequest(ids, nodes["output"][ids], self._started.scales)
        return self._shards.ask(BuildHistograms(Routing.of(nodes), wanted))

    def _examine(self, filled: Array, siblings: Array, histograms: Histograms) -> None:
        """Find the splits of the filled nodes, and of the siblings that hold their parent's histogram (or -1)."""
        nodes, both = self.frontier.nodes, np.stack([filled, siblings], axis=1)
        allowed = self._choice.allowed(nodes, both.ravel()).reshape(len(both), 2, -1)
        self._pool.search(nodes, both, histograms, self._features, allowed, self.rules)
        ids = both[both >= 0]
        self._pool.release(nodes, ids[(nodes["feature"][ids] < 0) | ~self.frontier.children_may_split(ids)])
        self._pool.make_room(nodes)
