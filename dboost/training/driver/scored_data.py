"""The datasets that are only scored. Validation sets stay on the shards from one fit to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dboost.learning.objectives.base import Objective
from dboost.model.ensemble import Target
from dboost.training.dataset.summaries import Summarise, Summary, SummarySpec
from dboost.training.protocol.partition import Partition
from dboost.training.protocol.runner import Runner
from dboost.training.protocol.source import Source
from dboost.training.worker.requests import DropDataset


@dataclass
class _Placed:
    source: Source
    summarised_for: object = None
    summary: Summary | None = None
    fingerprint: str | None = None
    paged_for: object = None
    """What the pages suit, if they are whole."""
    may_have_pages: bool = False

    def has_rows_of(self, source: Source) -> bool:
        return source is self.source or (
            self.fingerprint is not None and self.fingerprint == source.fingerprint
        )


class ValidationSets:
    """Knows which validation sets the shards hold, so that each is summarised and binned only once."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._placed = runner, dict[str, _Placed]()
        self.outlast_a_fit = False
        """Whether there may be later fits. Only then is a source's fingerprint worth its cost."""

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Drop the other sets. A call does this first, since a lost worker's rows are rebuilt for every set."""
        for name, placed in list(self._placed.items()):
            if name not in sources or not placed.has_rows_of(sources[name]):
                self._runner.ask(DropDataset(name))
                del self._placed[name]

    def summarise(
        self, name: str, source: Source, target: Target, objective: Objective, checked: Sequence[str]
    ) -> Summary:
        wanted, placed = (replace(target, classes=None), tuple(checked)), self._placed.get(name)
        if placed and placed.summary and placed.summarised_for == wanted:
            placed.summary.labels.check_for(objective, target, source)
            return placed.summary
        placed = self._placed[name] = _Placed(source, wanted)
        fingerprint = source.fingerprint if self.outlast_a_fit else None
        placed.summary = summarise_labels(self._runner, name, source, target, objective, checked)
        placed.fingerprint = fingerprint
        return placed.summary

    def has_pages(self, name: str, wanted: object) -> bool:
        return self._placed[name].paged_for == wanted

    def begin_pages(self, partition: Partition) -> None:
        """Make a summarised set ready to be binned, in place of any pages that it has."""
        placed = self._placed[partition.dataset]
        placed.paged_for, had_pages, placed.may_have_pages = None, placed.may_have_pages, True
        if had_pages or partition.group is not None:
            place(self._runner, partition)

    def note_pages(self, name: str, wanted: object) -> None:
        self._placed[name].paged_for = wanted


def place(runner: Runner, partition: Partition) -> None:
    runner.ask(DropDataset(partition.dataset))
    runner.place(partition)


def summarise_labels(
    runner: Runner,
    dataset: str,
    source: Source,
    target: Target,
    objective: Objective,
    checked: Sequence[str] = (),
) -> Summary:
    """Place a dataset that is to be scored, and check its labels."""
    place(runner, Partition(dataset, source))
    spec = SummarySpec(replace(target, classes=None), {}, 0.0, tuple(checked))
    summary = runner.ask(Summarise(dataset, spec))
    summary.labels.check(target)
    summary.labels.check_for(objective, target, source)
    return summary
