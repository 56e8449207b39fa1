"""The reducer's side of a fit: one round after another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.pruning import enforce_monotone
from dboost.kernels.routing import Routing
from dboost.learning.merging import ExactSum
from dboost.learning.metrics.base import finish_metrics
from dboost.learning.objectives.base import Objective
from dboost.learning.schedule import rate_at
from dboost.model.encodings import Numbers
from dboost.model.ensemble import Ensemble
from dboost.model.predictor import Predictor
from dboost.model.samples import Sample
from dboost.model.tree import Tree
from dboost.model.zones import Zone
from dboost.training.base_score import add_base_score, begin_fit, take_scores
from dboost.training.calendar_features.selection import add_calendar_features
from dboost.training.dataset.sketch import Sketch
from dboost.training.label_sizes import LabelSizes, measure_label_sizes, size_objective
from dboost.training.leaf_refit import refit_leaves
from dboost.training.protocol.bin_layout import BinLayout
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.messages import RoundReply, RoundUpdate
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards
from dboost.training.rebinning import rebin
from dboost.training.reducer.constraints import Constraints
from dboost.training.reducer.conversion import ForeignTreeError, TreeConverter, to_trees
from dboost.training.reducer.grower import Grower
from dboost.training.reducer.histogram_pool import HistogramPool
from dboost.training.reducer.round_start import RoundStarter, StartedRound, diverged
from dboost.training.sampling.resampler import Resampler
from dboost.training.target_encoding.encoder import CategoryColumns, CategoryEncoder
from dboost.training.vector_leaves import fit_vectors
from dboost.training.worker.requests import (
    ROUNDS_AT_ONCE,
    AddRounds,
    BuildHistograms,
    FinishRound,
    HistogramCapacity,
    SetObjective,
)

RoundMetrics = dict[str, dict[str, float]]
"""One round's metrics, by dataset and by name."""


@dataclass(frozen=True)
class Round:
    trees: tuple[Tree, ...]
    metrics: RoundMetrics
    waited_for_disk: bool = False
    sample: Sample | None = None
    """The copied sample that the trees were grown on."""


@dataclass(frozen=True)
class FitPlan:
    """What the reducer needs to know of a fit, beyond what the shards do."""

    spec: FitSpec
    sketch: Sketch
    categories: CategoryColumns
    zones: Mapping[str, Zone]
    """The zone of each date column that may get calendar features."""

    def with_statistics_of(self, model: Ensemble) -> "FitPlan":
        return replace(self, categories=replace(self.categories, statistics_of=model))


class Booster:
    """Grows a fit's rounds. It starts from the best constant, or continues the model `scores_of`."""

    def __init__(
        self, shards: Shards, memory: int, threads: int, plan: FitPlan, scores_of: Ensemble | None
    ) -> None:
        self._shards, self._memory, self._threads, self._sketch = shards, memory, threads, plan.sketch
        self._spec, sums = begin_fit(shards, plan.spec)
        self._total_weight = sums.weight
        self._next_round: StartedRound | None = None
        if scores_of is None:
            self.base_score, self.finished = add_base_score(shards, self._spec, sums), 0
        else:
            take_scores(shards, self._spec, Predictor(scores_of))
            self.base_score, self.finished = scores_of.base_score, scores_of.best_iteration
        self._likely_gain, sample_plan = -np.inf, self._spec.sample_plan
        self._resampler: Resampler | None = None
        if sample_plan:
            self._resampler = Resampler(shards, self._spec, sample_plan, sums.learnt_rows)
        self._use_layout(self._spec.layout)
        sizes = measure_label_sizes(shards, self._spec)
        self._encode_categories(plan.categories, sizes)
        self._add_calendar_features(plan.zones, scores_of)
        if sizes and sizes.are_uneven:
            self.set_objective(self._spec.objective.for_uneven_labels(sizes.typical))

    def boost(self, is_last: bool) -> Round:
        """Grow the next round. Unless it is the last, the pass that finishes it also starts the one after it."""
        spec, number, resampler = self._spec, self.finished + 1, self._resampler
        if self._joins != self._shards.joins():
            self._make_pool()
            self._next_round = None  # Its roots may be more than one pass can now fill.
        self._rebin_if_due()
        if resampler and resampler.is_due(self.finished):
            resampler.renew(self.finished)
        started = self._next_round or self._starter.start(None, self.finished, number, self._pool.batch)[1]
        grower = Grower(spec, self._constraints, started, self._pool, self._shards, self._likely_gain)
        nodes, self._likely_gain = grower.grow(), grower.frontier.least_gain()
        keeps_split, leaf_of_node = grower.frontier.settle()
        routing = Routing.of(nodes)
        values, leaves = np.zeros(len(nodes)), None
        if spec.params.vector_leaves:
            numbers = np.cumsum(_is_leaf(keeps_split, leaf_of_node)) - 1
            leaves = fit_vectors(
                self._shards, spec, routing, numbers[leaf_of_node].clip(0), started.largest, self._rate
            )
        else:
            values = self._leaf_values(nodes, keeps_split, leaf_of_node, routing)
        if not (np.isfinite(leaves.vectors if leaves else values).all() and np.isfinite(nodes["gain"]).all()):
            raise diverged(number)
        update = RoundUpdate(routing, int(nodes["depth"].max()), values[leaf_of_node], leaves)
        if is_last or (resampler and resampler.is_due(number)):
            reply, self._next_round = self._shards.ask(FinishRound(update, number, None)), None
        else:
            reply, self._next_round = self._starter.start(update, number, number + 1, self._pool.batch)
        self.finished = number
        features = self._constraints.features
        trees = to_trees(
            nodes, keeps_split, leaves or values, self.layout, features, grower.rules.hessian_step
        )
        mean_loss = self._training_loss(reply) / self._total_weight
        loss = {spec.objective.metrics[0]: spec.objective.report(mean_loss)}
        metrics = {TRAIN: loss, **self._validation_metrics(reply)}
        return Round(trees, metrics, reply.slow_disks > 0, resampler.sample if resampler else None)

    def validate(self) -> RoundMetrics:
        """Compute the validation metrics at the present scores, by finishing a round that adds nothing."""
        return self._validation_metrics(self._finish_nothing())

    def set_objective(self, objective: Objective) -> None:
        """Take the gradients of another loss from now on."""
        self._shards.ask(SetObjective(objective))
        self._next_round = None

    def replay(self, ensemble: Ensemble, rounds: int) -> None:
        """Take over the first rounds of a model that was grown on these very pages, or raise `ForeignTreeError`."""
        if not np.array_equal(ensemble.base_score, self.base_score):
            raise ForeignTreeError
        every = self._spec.params.rebin_every or rounds + 1
        while self.finished < rounds:
            self._rebin_if_due()
            stop = min(rounds, self.finished + ROUNDS_AT_ONCE, (self.finished // every + 1) * every)
            converter = TreeConverter(ensemble.encodings, self.layout)
            updates = [converter.update(trees) for trees in ensemble.rounds[self.finished : stop]]
            self._shards.ask(AddRounds(updates))
            self.finished, self._next_round = stop, None

    def resume(self, ensemble: Ensemble) -> None:
        """Take over all of a checkpoint's rounds, and the sample that the last was grown on."""
        rounds, resampler = len(ensemble.rounds), self._resampler
        if not resampler or rounds == self.finished:
            self.replay(ensemble, rounds)
            return
        sample = (ensemble.samples or [resampler.unrecorded_sample(self.finished, rounds)])[-1]
        self.replay(ensemble, sample.first_round - 1)
        resampler.begin_with(sample)
        self.replay(ensemble, rounds)
        resampler.note(self._finish_nothing())

    def _training_loss(self, reply: RoundReply) -> ExactSum:
        if not self._resampler:
            return reply.loss or ExactSum()
        self._resampler.note(reply)
        return self._resampler.training_loss()

    def _finish_nothing(self) -> RoundReply:
        nothing = RoundUpdate.constant(np.zeros(self._spec.objective.outputs))
        return self._shards.ask(FinishRound(nothing, self.finished, None))

    def _store_all_gradients(self) -> StartedRound:
        """Start round 0, which draws no sample and is never grown."""
        self._next_round = None
        return self._starter.start(None, self.finished, 0, 0)[1]

    def _encode_categories(self, columns: CategoryColumns, sizes: LabelSizes | None) -> None:
        encoder = CategoryEncoder(self._shards, self._spec, columns)
        if encoder.large and (started := self._store_all_gradients()).noise:
            encoder.encode(started.precision.scales, started.noise)
            if sizes:
                self.set_objective(size_objective(self._shards, self._spec, sizes))
                if (started := self._store_all_gradients()).noise:
                    encoder.encode_sizes(started.precision.scales, started.noise, sizes.are_uneven)
                self.set_objective(self._spec.objective)
            self._use_layout(encoder.add_features())

    def _add_calendar_features(self, zones: Mapping[str, Zone], continued: Ensemble | None) -> None:
        if zones:
            self._store_all_gradients()
            self._use_layout(add_calendar_features(self._shards, self.layout, self._sketch, zones, continued))

    def _use_layout(self, layout: BinLayout) -> None:
        self.layout, self._constraints = layout, Constraints(self._spec.params, layout)
        self._starter = RoundStarter(self._shards, self._spec, self._constraints)
        self._make_pool()

    def _make_pool(self) -> None:
        """Size the passes for the shard that has the least memory."""
        layout, self._joins = self.layout, self._shards.joins()
        capacity = -self._shards.ask(HistogramCapacity()).value
        affordable = self._memory // layout.histogram_bytes
        batch = min(capacity, max(2, affordable // 4)) if affordable else 1
        self._pool = HistogramPool(layout, batch, self._memory, self._threads)

    def _rebin_if_due(self) -> None:
        every = self._spec.params.rebin_every
        is_due = every and self.finished and self.finished % every == 0
        if is_due and any(isinstance(encoding, Numbers) for encoding in self.layout.encodings):
            self._store_all_gradients()
            self._use_layout(rebin(self._shards, self._sketch, self.layout))

    def _leaf_values(self, nodes: Array, keeps_split: Array, leaf_of_node: Array, routing: Routing) -> Array:
        spec, values = self._spec, nodes["value"].copy()
        if spec.objective.leaf_quantiles is not None:
            self._shards.ask(BuildHistograms(routing, None))  # This moves the rows to their leaves.
            leaves = np.flatnonzero(_is_leaf(keeps_split, leaf_of_node))
            values[leaves] = refit_leaves(self._shards, spec, leaves, nodes["output"][leaves], leaf_of_node)
            enforce_monotone(nodes, keeps_split, self._constraints.features, values)
        return spec.boosting.leaf_values(values, nodes["output"], self.base_score, self._rate)

    @property
    def _rate(self) -> float:
        """The learning rate of the round that is being grown."""
        return rate_at(self._spec.params, self.finished + 1)

    def _validation_metrics(self, reply: RoundReply) -> RoundMetrics:
        totals = reply.metrics or {}
        return {name: finish_metrics(metrics, totals[name]) for name, metrics in self._spec.metrics.items()}


def _is_leaf(keeps_split: Array, leaf_of_node: Array) -> Array:
    return np.asarray(~keeps_split & (leaf_of_node == np.arange(len(leaf_of_node))))
