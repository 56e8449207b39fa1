"""From sources to pages: summarise, settle the objective and the bins, and bin."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dboost.errors import DataError
from dboost.learning.objectives import OBJECTIVES
from dboost.learning.objectives.base import Objective
from dboost.learning.sketch import sample_size
from dboost.model.ensemble import Target
from dboost.params import Learning
from dboost.training.labels import LabelSummary, check_class_count, check_ranges
from dboost.training.layout import BinnedFeature, Layout
from dboost.training.messages import Bin, Summarise
from dboost.training.progress import Progress
from dboost.training.reducer import Reducer, Runner
from dboost.training.roles import Roles, holds_categories
from dboost.training.shard import TRAIN
from dboost.training.source import Source, natural_key
from dboost.training.summaries import Survey

logger = logging.getLogger("dboost")

_SAMPLE_CELLS = 2**22  # The most that one request samples.
_FEW_CLASSES = 20


@dataclass(frozen=True)
class Surveyed:
    """What the first pass found."""

    roles: Roles
    layout: Layout
    labels: Mapping[str, LabelSummary]
    """By dataset."""


def survey(
    runner: Runner, sources: Mapping[str, Source], roles: Roles, max_bins: int, progress: Progress
) -> Surveyed:
    """Columns go in blocks, so that the sample of a wide table fits in memory."""
    rows, size = sources[TRAIN].rows, sample_size(len(roles.inputs))
    names, width = sorted(roles.inputs, key=natural_key), _SAMPLE_CELLS // min(rows, size)
    blocks = [names[start : start + width] for start in range(0, len(names), width)]
    features: list[BinnedFeature] = []
    labels = {}
    total = sum(source.rows for source in sources.values()) + rows * (len(blocks) - 1)
    with progress.reading("Summarising", total, runner.rows_read):
        for block in blocks:
            wanted = Survey(roles.target, {name: name in roles.categorical for name in block}, size / rows)
            findings = runner.run(Reducer.choose_bins, Summarise(TRAIN, wanted), max_bins)
            features += findings.features
            labels[TRAIN] = findings.labels
            check_ranges(findings.labels, roles.target)
            _warn_of_identifiers(
                {name: findings.cardinalities[name] for name in block if name in roles.categorical}, rows
            )
        labels |= {name: survey_labels(runner, name, roles.target) for name in sources if name != TRAIN}
    return Surveyed(roles, Layout(features), labels)


def survey_labels(runner: Runner, dataset: str, target: Target) -> LabelSummary:
    summary = runner.run(
        Reducer.ask, Summarise(dataset, Survey(replace(target, classes=None), {}, 0.0))
    ).labels
    check_ranges(summary, target)
    return summary


def _warn_of_identifiers(cardinalities: Mapping[str, int], rows: int) -> None:
    for name, count in cardinalities.items():
        if count > max(100, 0.9 * rows):
            logger.warning("Column %r has another value in nearly every row, so it can teach little.", name)


def choose_objective(learning: Learning, surveyed: Surveyed) -> tuple[Objective, Target]:
    """The objective, and the target with its classes if the objective has any."""
    target, distinct = surveyed.roles.target, surveyed.labels[TRAIN].distinct
    kind = OBJECTIVES[_infer_objective(surveyed) if learning.objective == "auto" else learning.objective]
    if not kind.classifies:
        if surveyed.labels[TRAIN].labels is None:
            raise DataError(f"The target {target.column!r} holds text, but {kind.name} needs numbers.")
        return kind.create(learning, 0), target
    check_class_count(distinct, target.column)
    classes = distinct.vocabulary()
    if len(classes) < 2 or (len(classes) > 2 and kind.link == "logit"):
        shown = ", ".join(map(repr, (classes.values or ())[:5])) + ", ..." * (len(classes) > 5)
        needed = "exactly two classes" if kind.link == "logit" else "more than one class"
        raise DataError(
            f"{kind.name} needs {needed}, but the target {target.column!r} has {len(classes)}: {shown}."
        )
    return kind.create(learning, len(classes)), replace(target, classes=classes)


def _infer_objective(surveyed: Surveyed) -> str:
    distinct, label_type = surveyed.labels[TRAIN].distinct, surveyed.roles.label_type
    name, remark = "squared_error", ""
    if distinct.count == 2:
        name = "binary"
    elif holds_categories(label_type) or label_type == "bool":
        name = "multiclass"
    elif 2 < distinct.count <= _FEW_CLASSES and all(float(value).is_integer() for value in distinct.values):
        remark = f" The target has {distinct.count} whole values; if they are classes, choose multiclass."
    logger.info("Objective: %s.%s", name, remark)
    return name


def write_pages(runner: Runner, surveyed: Surveyed, target: Target, outputs: int, progress: Progress) -> None:
    with progress.reading(
        "Binning", sum(summary.rows for summary in surveyed.labels.values()), runner.rows_read
    ):
        for dataset in surveyed.labels:
            runner.run(Reducer.ask, Bin(dataset, surveyed.layout, target, outputs))
