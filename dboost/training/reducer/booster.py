"""The reducer's side of a fit: one round after another."""

from dataclasses import dataclass, replace

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.shaping import enforce_directions
from dboost.learning.sampling import certain_size
from dboost.model.encodings import Encoding, Numbers
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.tree import Tree
from dboost.training.dataset.sketch import Sketch
from dboost.training.leaf_refit import refit_leaves
from dboost.training.protocol.bin_layout import BinLayout, BinnedFeature
from dboost.training.protocol.messages import FitSpec, RoundReply, RoundUpdate, Routing
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards
from dboost.training.reducer.base_score import add_base_score, begin
from dboost.training.reducer.constraints import Constraints
from dboost.training.reducer.conversion import ForeignTreeError, TreeConverter, to_trees
from dboost.training.reducer.grower import Grower, HistogramPool
from dboost.training.reducer.round_start import RoundStarter, StartedRound, diverged
from dboost.training.target_encoding.encoder import CategoryColumns, CategoryEncoder
from dboost.training.worker.requests import (
    AddRounds,
    BinAgain,
    BuildHistograms,
    DrawSample,
    FinishRound,
    HistogramCapacity,
    SampleHessians,
    TakeScores,
    Weigh,
)

RoundMetrics = dict[str, dict[str, float]]

_REPLAYED_AT_ONCE = 32


@dataclass(frozen=True)
class Round:
    trees: tuple[Tree, ...]
    scores: RoundMetrics
    waited_for_disk: bool = False


@dataclass(frozen=True)
class FitPlan:
    """What the reducer needs to know of a fit, beyond what the shards do."""

    spec: FitSpec
    sketch: Sketch
    categories: CategoryColumns

    def with_statistics_of(self, model: Ensemble) -> "FitPlan":
        return replace(self, categories=replace(self.categories, statistics_of=model))


class Booster:
    """Starts from the best constant, or from `scores_of`, a model whose rounds then count as done."""

    def __init__(
        self, plan: FitPlan, shards: Shards, memory: int, threads: int, scores_of: Ensemble | None = None
    ) -> None:
        self._shards, self._memory, self._threads, self._sketch = shards, memory, threads, plan.sketch
        self._spec, started = begin(shards, plan.spec)
        self._weight, self._opener = started.weight, RoundStarter(shards, self._spec)
        self._open: StartedRound | None = None
        if scores_of is None:
            self.base_score, self.finished = add_base_score(shards, self._spec, started), 0
        else:
            shards.ask(TakeScores(Predictor(scores_of)))
            self.base_score, self.finished = scores_of.base_score, scores_of.best_iteration
        self._likely_gain = -np.inf
        self._first = self.finished
        self._adopt(self._with_category_features(plan.categories))

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        return self._layout.encodings

    def boost(self, is_last: bool) -> Round:
        spec, number = self._spec, self.finished + 1
        self._rebin_if_due()
        self._draw_if_due()
        opened = self._open or self._opener.advance(None, self.finished, number, self._pool.batch)[1]
        grower = Grower(spec, self._constraints, number, opened, self._pool, self._shards, self._likely_gain)
        nodes, self._likely_gain = grower.grow(), grower.frontier.least_gain()
        kept, owners = grower.frontier.settle()
        routing = Routing.of(nodes)
        values = self._leaf_values(nodes, kept, owners, routing)
        if not (np.isfinite(values).all() and np.isfinite(nodes["gain"]).all()):
            raise diverged(number)
        update = RoundUpdate(routing, int(nodes["depth"].max()), values[owners])
        if is_last:
            reply, self._open = self._shards.ask(FinishRound(update, number, None)), None
        else:
            reply, self._open = self._opener.advance(update, number, number + 1, self._pool.batch)
        self.finished = number
        return Round(
            to_trees(nodes, kept, values, self._layout, grower.rules.hessian_step),
            self._scores(reply),
            reply.slow_disks > 0,
        )

    def replay(self, ensemble: Ensemble, rounds: int) -> None:
        """Take over the first rounds of a model that was grown on these very pages, or raise `ForeignTreeError`."""
        if not np.array_equal(ensemble.base_score, self.base_score):
            raise ForeignTreeError
        every = self._spec.params.rebin_every or self._spec.params.resample_every or rounds + 1
        while self.finished < rounds:
            self._rebin_if_due()
            if self.finished // every == rounds // every:  # Only the last sample is still in use.
                self._draw_if_due()
            stop = min(rounds, self.finished + _REPLAYED_AT_ONCE, (self.finished // every + 1) * every)
            replanter = TreeConverter(ensemble.encodings, self._layout)
            self._shards.ask(
                AddRounds([replanter.update(trees) for trees in ensemble.rounds[self.finished : stop]])
            )
            self.finished, self._open = stop, None

    def _with_category_features(self, columns: CategoryColumns) -> BinLayout:
        encoder = CategoryEncoder(self._shards, self._spec, columns)
        if not encoder.large:
            return self._spec.layout
        _, opened = self._opener.advance(None, self.finished, 0, 0)
        return (
            self._spec.layout if opened.noise is None else encoder.add_features(opened.scales, opened.noise)
        )

    def _adopt(self, layout: BinLayout) -> None:
        self._layout, self._constraints, self._open = layout, Constraints(self._spec.params, layout), None
        batch = min(
            -self._shards.ask(HistogramCapacity()).value, max(2, self._memory // 4 // layout.histogram_bytes)
        )
        self._pool = HistogramPool(layout, batch, self._memory // 2, self._threads)

    def _draw_if_due(self) -> None:
        params = self._spec.params
        if params.resample_every and (
            self.finished % params.resample_every == 0 or self.finished == self._first
        ):
            sizes = self._shards.ask(Weigh())
            certain = certain_size(sizes, params.subsample) if params.sampling == "gradient" else None
            self._shards.ask(DrawSample(self.finished + 1, certain))
            self._open = None

    def _rebin_if_due(self) -> None:
        every, features = self._spec.params.rebin_every, self._layout.features
        if not (every and self.finished and self.finished % every == 0):
            return
        if not any(isinstance(feature.encoding, Numbers) for feature in features):
            return
        self._opener.advance(None, self.finished, 0, 0)
        samples = self._shards.ask(SampleHessians(self._sketch.sample_share))
        rows, hessians = map(np.concatenate, zip(*samples, strict=True))
        order = np.argsort(rows)
        found = self._sketch.choose_bins(
            self._shards, lambda wanted: hessians[order[np.searchsorted(rows, wanted, sorter=order)]]
        )
        new: dict[Encoding, BinnedFeature] = {
            feature.encoding: feature for feature in found.features if isinstance(feature.encoding, Numbers)
        }
        self._shards.ask(
            BinAgain(layout := BinLayout([new.get(feature.encoding, feature) for feature in features]))
        )
        self._adopt(layout)

    def _leaf_values(self, nodes: Array, kept: Array, owners: Array, routing: Routing) -> Array:
        spec, values = self._spec, nodes["value"].copy()
        is_forest = spec.params.boosting == "forest"
        if spec.objective.leaf_quantiles is not None:
            self._shards.ask(BuildHistograms(routing, None))
            leaves = np.flatnonzero(~kept & (owners == np.arange(len(nodes))))
            values[leaves] = refit_leaves(self._shards, spec, leaves, nodes["output"][leaves], owners)
            enforce_directions(nodes, kept, self._constraints.features, values)
        elif is_forest:
            values = spec.objective.full_steps(values, nodes["output"], self.base_score)
        with np.errstate(over="ignore"):
            return values if is_forest else values * spec.params.learning_rate

    def _scores(self, reply: RoundReply) -> RoundMetrics:
        objective = self._spec.objective
        assert reply.loss is not None
        scores = {TRAIN: {objective.metrics[0]: objective.report(reply.loss / self._weight)}}
        for dataset, metrics in self._spec.metrics.items():
            totals = zip(metrics, (reply.metrics or {})[dataset], strict=True)
            scores[dataset] = {metric.name: float(metric.finish(total)) for metric, total in totals}
        return scores
