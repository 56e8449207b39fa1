"""Scoring a source with a fitted model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dboost.errors import ParameterError
from dboost.kernels.jit import Array
from dboost.learning.classes import PositiveClass, accepting_chances
from dboost.learning.metrics import make_metrics
from dboost.learning.metrics.base import Metric, finish_metrics
from dboost.learning.objectives import objective_of
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble, Target
from dboost.model.predictor import Predictor
from dboost.model.unseen import log_unseen
from dboost.training.dataset.converters import CombinedConverter, Keys, LabelsAndSides, ModelScores, unseen_by
from dboost.training.dataset.page_reader import PageReader
from dboost.training.dataset.query_sort import exchanging_queries
from dboost.training.dataset.schema import Schema
from dboost.training.driver.scored_data import place, summarise_labels
from dboost.training.protocol.partition import SCORED, Partition
from dboost.training.protocol.requests import Request, not_replayed
from dboost.training.protocol.runner import Progress, Runner
from dboost.training.protocol.source import Source
from dboost.training.scoring.segments import list_segments
from dboost.training.worker.shard import Shard

_BYTES_A_PASS, _BYTES_A_SCORE = 2**26, 64

_Totals = tuple[Any, ...]
"""Each metric's partial result."""


class Evaluation(NamedTuple):
    overall: dict[str, float]
    by_segment: dict[Any, dict[str, float]]
    segment_rows: dict[Any, int]


@dataclass(frozen=True)
class Segmenting:
    column: str
    metrics: tuple[Metric, ...]
    keys: frozenset[int]
    """The segments that one pass scores."""


@dataclass(frozen=True)
class Evaluate(Request[tuple[Any, Counter[str]]], replay=not_replayed):
    """Replies with the totals of all rows and of each segment, and the counts of unknown categories."""

    predictor: Predictor
    target: Target
    metrics: tuple[Metric, ...]
    segmenting: Segmenting | None

    def answer(self, shard: Shard) -> tuple[Any, Counter[str]]:
        reader = PageReader(shard, SCORED, converter := self.new_converter())
        return reader.into_new_pages(self.predictor.ensemble.outputs, self._measure), unseen_by(converter)

    def new_converter(self) -> CombinedConverter:
        keys = Keys([self.segmenting.column] if self.segmenting else [])
        return CombinedConverter(LabelsAndSides(self.target), ModelScores(self.predictor), keys)

    def _measure(
        self, _: range, records: Array, scratch: Scratch
    ) -> tuple[_Totals, dict[int, tuple[int, _Totals]]]:
        fields = {name: np.ascontiguousarray(records[name].T) for name in records.dtype.names or ()}
        weights = fields.get("weight", scratch.ones(len(records)))
        rows = Rows(fields["labels"], fields["scores"], weights, fields.get("group"))
        by_key = {}
        if self.segmenting:
            keys = fields[f"keys:{self.segmenting.column}"]
            order = np.argsort(keys, kind="stable")  # The rows of a query stay side by side.
            distinct, starts = np.unique(keys[order], return_index=True)
            for key, own in zip(distinct.tolist(), np.split(order, starts)[1:], strict=True):
                if key in self.segmenting.keys:
                    by_key[key] = len(own), _totals(self.segmenting.metrics, rows.take(own))
        return _totals(self.metrics, rows), by_key


def _totals(metrics: Sequence[Metric], rows: Rows) -> _Totals:
    return tuple(metric.partial(rows) for metric in metrics)


def evaluate(
    ensemble: Ensemble,
    source: Source,
    target: Target,
    wanted: Sequence[Any],
    runner: Runner,
    progress: Progress,
    positive_class: Any = None,
    by: str | None = None,
) -> Evaluation:
    """Compute the wanted metrics of a model on a source, and for each value of the column `by`.

    `positive_class` is by default the model's.
    """
    recorded = ensemble.parameters.get("positive_class")
    positive = PositiveClass.of(target, recorded if positive_class is None else positive_class)
    objective = objective_of(ensemble)
    target = Schema(source).scored_target(accepting_chances(target, objective.name), objective.needs_queries)
    if objective.needs_queries and target.group is None:
        raise ParameterError(
            "The model ranks, so it needs group= or --group, the column that names each query."
        )
    segments = {}
    if by is not None:
        Schema(source).one(by, "segment column")
        place(runner, Partition(SCORED, source))
        segments = list_segments(runner, by)
    with progress.reading("Checking labels", source.rows, runner.rows_read):
        labels = summarise_labels(runner, SCORED, source, target, objective).labels
    wanted = wanted or (*objective.metrics, *objective.costly_metrics)
    metrics = make_metrics(wanted, context := labels.metric_context(objective, positive))
    # Whether the default positive class is plausible is judged on all the rows.
    own = make_metrics(wanted, replace(context, positive=positive.settled(), segments=len(segments) or 1))
    passes = [] if by is None else _passes(by, own, list(segments), source.rows * ensemble.outputs)
    predictor, by_key = Predictor(ensemble), dict[int, tuple[int, dict[str, float]]]()
    for number, segmenting in enumerate(passes or [None]):
        request = Evaluate(predictor, target, () if number else metrics, segmenting)
        with progress.reading("Evaluating", source.rows, runner.rows_read):
            (totals, found), unseen = _ask(runner, request, source)
        by_key |= {key: (rows, finish_metrics(own, sums)) for key, (rows, sums) in found.items()}
        if number == 0:  # Only the first pass scores all the rows together.
            overall = finish_metrics(metrics, totals)
            log_unseen(unseen)
    return Evaluation(
        overall,
        {value: by_key[key][1] for key, value in segments.items()},
        {value: by_key[key][0] for key, value in segments.items()},
    )


def _passes(
    column: str, metrics: tuple[Metric, ...], keys: list[int], scores: int
) -> list[Segmenting | None]:
    """Divide the segments among as many passes as keep the metrics that hold curves within their memory."""
    most_bytes = min(len(keys) * sum(getattr(x, "most_bytes", 0) for x in metrics), scores * _BYTES_A_SCORE)
    count = min(len(keys), 1 + most_bytes // _BYTES_A_PASS)
    return [Segmenting(column, metrics, frozenset(keys[first::count])) for first in range(count)]


def _ask(runner: Runner, request: Evaluate, source: Source) -> tuple[Any, Counter[str]]:
    """Ask for the totals. If rows are scored by query, the shards first exchange them."""
    if (group := request.target.group) is None:
        totals, unseen = runner.ask(request)
    else:
        place(runner, Partition(SCORED, source, group))
        with exchanging_queries(runner, request.new_converter(), SCORED) as unseen_in_all:
            totals, unseen = runner.ask(request)
        unseen = unseen if unseen_in_all is None else unseen_in_all
    return totals, unseen
