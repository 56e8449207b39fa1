"""Scoring a source with a fitted model."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass, accepting_chances
from dboost.learning.metrics import make_metrics
from dboost.learning.metrics.base import Metric, finish_metrics
from dboost.learning.objectives import objective_of
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble, Target
from dboost.model.predictor import Predictor
from dboost.training.dataset.converters import CombinedConverter, LabelsAndSides, ModelScores, unseen_by
from dboost.training.dataset.page_reader import PageReader
from dboost.training.dataset.query_sort import exchanging_queries
from dboost.training.dataset.schema import Schema
from dboost.training.driver.scored_data import place, summarise_labels
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Progress, Runner
from dboost.training.protocol.source import Source
from dboost.training.worker.shard import Shard

logger = logging.getLogger("dboost")


def log_unseen(unseen: Mapping[str, int]) -> None:
    for column, count in sorted(unseen.items()):
        logger.warning("%d values of column %r are categories that the model does not know.", count, column)


@dataclass(frozen=True)
class Evaluate(Request[tuple[Any, Counter[str]]], replay=not_replayed):
    """Replies with each metric's partial result, and the counts of unknown categories."""

    predictor: Predictor
    target: Target
    metrics: tuple[Metric, ...]

    def answer(self, shard: Shard) -> tuple[Any, Counter[str]]:
        reader = PageReader(shard, SCORED, converter := self.new_converter())
        return reader.into_new_pages(self.predictor.ensemble.outputs, self._measure), unseen_by(converter)

    def new_converter(self) -> CombinedConverter:
        return CombinedConverter(LabelsAndSides(self.target), ModelScores(self.predictor))

    def _measure(self, _: range, records: Array, scratch: Scratch) -> tuple[Any, ...]:
        fields = {name: np.ascontiguousarray(records[name].T) for name in records.dtype.names or ()}
        weights = fields.get("weight", scratch.ones(len(records)))
        rows = Rows(fields["labels"], fields["scores"], weights, fields.get("group"))
        return tuple(metric.partial(rows) for metric in self.metrics)


def evaluate(
    ensemble: Ensemble,
    source: Source,
    target: Target,
    wanted: Sequence[Any],
    runner: Runner,
    progress: Progress,
    positive_class: Any = None,
) -> dict[str, float]:
    """Compute the wanted metrics of a model on a source. `positive_class` is by default the model's."""
    recorded = ensemble.parameters.get("positive_class")
    positive = PositiveClass.of(target, recorded if positive_class is None else positive_class)
    objective = objective_of(ensemble)
    target = Schema(source).scored_target(accepting_chances(target, objective.name), objective.needs_queries)
    with progress.reading("Checking labels", source.rows, runner.rows_read):
        labels = summarise_labels(runner, SCORED, source, target, objective).labels
    wanted = wanted or (*objective.metrics, *objective.costly_metrics)
    metrics = make_metrics(wanted, labels.metric_context(objective, positive))
    with progress.reading("Evaluating", source.rows, runner.rows_read):
        request = Evaluate(Predictor(ensemble), target, metrics)
        if objective.needs_queries:
            place(runner, Partition(SCORED, source, target.group))
            with exchanging_queries(runner, request.new_converter(), SCORED) as unseen_in_all:
                totals, unseen = runner.ask(request)
            unseen = unseen if unseen_in_all is None else unseen_in_all
        else:
            totals, unseen = runner.ask(request)
    log_unseen(unseen)
    return finish_metrics(metrics, totals)
