"""Scoring a source with a fitted model."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dboost.kernels.histograms import MOST_PAGE_ROWS
from dboost.kernels.jit import Array
from dboost.learning.merging import merge
from dboost.learning.metrics import make_metrics
from dboost.learning.metrics.base import Metric
from dboost.learning.objectives import objective_of
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.model.ensemble import Ensemble, Target
from dboost.model.predictor import Predictor
from dboost.training.labels import LabelReader
from dboost.training.preparation import survey_labels
from dboost.training.progress import Progress
from dboost.training.reducer import Reducer, Runner
from dboost.training.shard import SCORED, Batches, Shard, Share
from dboost.training.source import Source

logger = logging.getLogger("dboost")

_BYTES_AT_ONCE = 2**21  # Of encoded features and scores.


def score_batches(
    predictor: Predictor, batches: Batches, unseen: Counter[str]
) -> Iterator[tuple[int, pa.RecordBatch, Array]]:
    """Yield the first row's number, the rows, and their scores."""
    row_bytes = 8 * (len(predictor.encodings) + predictor.ensemble.outputs)
    step = min(max(1024, _BYTES_AT_ONCE // row_bytes), MOST_PAGE_ROWS)
    for first_row, batch in batches:
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step)
            yield first_row + start, part, predictor.scores(predictor.encode(part, unseen))


def log_unseen(unseen: Mapping[str, int]) -> None:
    for column, count in sorted(unseen.items()):
        logger.warning("%d values of column %r are categories that the model does not know.", count, column)


@dataclass(frozen=True)
class Evaluate:
    """Replies with each metric's partial result, and the counts of unknown categories."""

    predictor: Predictor
    target: Target
    metrics: tuple[Metric, ...]

    def answer(self, shard: Shard) -> tuple[Any, Counter[str]] | None:
        return shard.scan(SCORED, [*self.predictor.columns, *self.target.columns], self._measure)

    def _measure(self, share: Share, batches: Batches, _: Scratch) -> tuple[Any, Counter[str]]:
        reader, unseen, totals = LabelReader(self.target, share), Counter[str](), None
        for first_row, batch, scores in score_batches(self.predictor, batches, unseen):
            rows = Rows(reader.labels(first_row, batch), scores, reader.weights(first_row, batch))
            totals = merge(totals, tuple(metric.partial(rows) for metric in self.metrics))
        return totals, unseen


def evaluate(
    ensemble: Ensemble,
    source: Source,
    target: Target,
    wanted: Sequence[Any],
    runner: Runner,
    progress: Progress,
) -> dict[str, float]:
    runner.place(SCORED, source)
    with progress.reading("Evaluating", 2 * source.rows, runner.rows_read):
        metrics = make_metrics(wanted, survey_labels(runner, SCORED, target).setting(objective_of(ensemble)))
        totals, unseen = runner.run(Reducer.ask, Evaluate(Predictor(ensemble), target, metrics))
    log_unseen(unseen)
    return {metric.name: float(metric.finish(total)) for metric, total in zip(metrics, totals, strict=True)}
