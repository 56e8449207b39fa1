"""Growing one round's trees from merged histograms."""

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.levels import FILLED
from dboost.kernels.routing import Routing
from dboost.kernels.splitting import SplitParams
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import AnyHistograms
from dboost.training.protocol.requests import Shards
from dboost.training.reducer.constraints import Constraints
from dboost.training.reducer.frontier import Frontier
from dboost.training.reducer.histogram_pool import HistogramPool
from dboost.training.reducer.round_start import StartedRound, request_for
from dboost.training.worker.requests import BuildHistograms

_CATEGORY_SMOOTHING = 10.0
_CATEGORY_COST = 1.0  # By chance alone the best set gains about 2 / pi units of noise for each category.


class Grower:
    """Grows the trees of all outputs in the same passes. Batching nodes changes the cost, never the trees."""

    def __init__(
        self,
        spec: FitSpec,
        constraints: Constraints,
        started: StartedRound,
        pool: HistogramPool,
        shards: Shards,
        likely_gain: float,
    ) -> None:
        params, scales, noise = spec.params, started.precision.scales, started.noise
        self._constraints, self._started, self._pool, self._shards = constraints, started, pool, shards
        self.frontier = Frontier(spec, started.root_paths, likely_gain, pool.batch, pool.slots)
        chance_gain = noise.dispersion * spec.gradient_unit * spec.gradient_unit if noise else 0.0
        self.rules = SplitParams(
            gradient_step=spec.gradient_unit / scales.gradient,
            hessian_step=1 / scales.hessian,
            reg_lambda=params.reg_lambda,
            reg_alpha=params.reg_alpha,
            min_child_weight=params.min_child_weight,
            min_samples_leaf=params.min_samples_leaf,
            min_split_gain=-np.inf if params.prune else params.min_split_gain,
            category_smoothing=_CATEGORY_SMOOTHING * spec.penalty_scale,
            category_cost=_CATEGORY_COST * chance_gain,
            tolerance=(params.threshold_tolerance or 0.0) * chance_gain,
        )

    def grow(self) -> Array:
        """Split nodes until none is left to split, and return all the round's nodes."""
        frontier, batch = self.frontier, self._pool.batch
        fills: Array | None = frontier.root_fills
        histograms = self._started.root_histograms
        while fills is not None:
            for start in range(0, len(fills), batch):
                self._examine(fills[start : start + batch], histograms)
            fills, histograms = frontier.split(self._constraints.features, self.rules), None
        return frontier.nodes

    def _examine(self, fills: Array, histograms: AnyHistograms | None) -> None:
        """Have the shards fill these histograms, unless they have already, and find the nodes' splits."""
        nodes, choice = self.frontier.nodes, self._started.choice
        if histograms is None:
            wanted = request_for(fills[:, FILLED].copy(), self._started.precision, choice)
            histograms = self._shards.ask(BuildHistograms(Routing.of(nodes), wanted))
        self._pool.search(nodes, fills, histograms, self._constraints.features, choice, self.rules)
