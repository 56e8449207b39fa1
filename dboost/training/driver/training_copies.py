"""Recognising a validation set that is the training data again, which early stopping must not watch."""

from collections.abc import Mapping
from dataclasses import replace

from dboost.errors import ParameterError
from dboost.model.ensemble import Target
from dboost.training.dataset.summaries import Summarise, Summary
from dboost.training.driver.preparation import Preparation


def watched_first(
    data: Preparation, summaries: Mapping[str, Summary], targets: Mapping[str, Target]
) -> dict[str, Summary]:
    """The validation sets, with the first one that is not the training data in front."""
    for name, summary in summaries.items():
        if not _is_training_data(data, name, summary, targets[name]):
            return {name: summary, **summaries}
    raise ParameterError(
        f"Early stopping needs rows that the fit does not learn from, but {next(iter(summaries))!r} is the "
        "training data. Add other validation data, or hold out a share with valid=0.1."
    )


def _is_training_data(data: Preparation, name: str, summary: Summary, target: Target) -> bool:
    """Whether it has the same labels and features in the same order. Features are read only if labels agree."""
    if summary.labels.rows != data.labels.rows or not _agree(summary, data, target.names):
        return False
    for spec in data.sketch.summary_specs():
        unsampled = replace(spec, target=replace(target, classes=None), sample_share=0.0)
        if not _agree(data.runner.ask(Summarise(name, unsampled)), data, list(spec.categorical)):
            return False
    return True


def _agree(summary: Summary, data: Preparation, columns: list[str]) -> bool:
    checksums = summary.checksums
    return all((checksums[name] - data.checksums[name]) % 2**64 == 0 for name in columns)
