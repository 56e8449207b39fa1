"""The first pass over a source: labels, distinct values, and a sample for the quantiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.kernels.hashing import checksum, number_keys
from dboost.kernels.jit import Array
from dboost.learning.randomness import row_draws, stream
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import keys_of, numbers_of
from dboost.training.converters import Located
from dboost.training.labels import LabelSummariser, LabelSummary
from dboost.training.shard import Batches, Share

SAMPLE_STREAM = stream("bins")


@dataclass(frozen=True)
class Survey:
    """What to summarise."""

    target: Target
    categorical: Mapping[str, bool]
    """The feature columns, and whether each holds categories."""
    sample_share: float
    checked: tuple[str, ...] = ()
    """More columns, of which only a checksum is wanted."""

    @property
    def others(self) -> list[str]:
        return [
            name
            for name in dict.fromkeys([*self.target.columns, *self.checked])
            if name not in self.categorical
        ]


class Sample(NamedTuple):
    """Sampled rows, in order."""

    rows: Array
    weights: Array
    numbers: Array
    """Shape (number columns, rows)."""


class Summary(NamedTuple):
    labels: LabelSummary
    distinct: dict[str, Distinct]
    samples: list[Sample]
    checksums: dict[str, int]


def summarise(survey: Survey, share: Share, batches: Batches, scratch: Scratch) -> Summary:
    labels = LabelSummariser(survey.target)
    finders = {
        name: DistinctFinder(object if is_set else float) for name, is_set in survey.categorical.items()
    }
    width, samples = list(survey.categorical.values()).count(False), []
    checksums = dict.fromkeys([*finders, *survey.others], 0)
    for first_row, batch in batches:
        shape = (batch.num_rows,)
        weights = labels.add(Located(share, range(first_row, first_row + batch.num_rows), batch))
        ignored = np.flatnonzero(weights == 0)
        draws = row_draws(SAMPLE_STREAM, first_row, scratch.array("draws", shape))
        sampled = np.flatnonzero((draws < survey.sample_share) & (weights > 0))
        sample = Sample(first_row + sampled, weights[sampled], np.empty((width, len(sampled))))
        keys, numbers, cells = (
            scratch.array("keys", shape, np.uint64),
            scratch.array("numbers", shape),
            iter(sample.numbers),
        )
        for name, finder in finders.items():
            if categorical := survey.categorical[name]:
                keys_of(batch[name], keys)
            else:
                next(cells)[:] = numbers_of(batch[name], numbers)[sampled]
                number_keys(numbers, keys)
            checksums[name] += checksum(keys, first_row)
            keys[ignored] = 0
            finder.add(keys, batch[name] if categorical else numbers)
        for name in survey.others:
            checksums[name] += checksum(keys_of(batch[name], keys), first_row)
        samples += [sample] if len(sampled) else []
    return Summary(
        labels.result(), {name: finder.result() for name, finder in finders.items()}, samples, checksums
    )
