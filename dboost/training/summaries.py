"""The first pass over a source: labels, distinct values, and a sample for the quantiles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.kernels.hashing import float_keys
from dboost.kernels.jit import Array
from dboost.learning.randomness import row_draws, stream
from dboost.learning.scratch import Scratch
from dboost.learning.sketch import Distinct, DistinctFinder
from dboost.model.ensemble import Target
from dboost.model.values import keys_of, numbers_of
from dboost.training.labels import LabelSummariser, LabelSummary
from dboost.training.shard import Batches, Share


@dataclass(frozen=True)
class Survey:
    """What to summarise."""

    target: Target
    categorical: Mapping[str, bool]
    """The feature columns, and whether each holds categories."""
    sample_share: float


class Sample(NamedTuple):
    """The sampled rows of one batch."""

    first_row: int
    weights: Array
    cells: Array
    """Uint64 of shape (columns, rows): keys of categories, and the bits of float64 numbers."""


class Summary(NamedTuple):
    labels: LabelSummary
    distinct: dict[str, Distinct]
    samples: list[Sample]


def summarise(survey: Survey, share: Share, batches: Batches, scratch: Scratch) -> Summary:
    labels = LabelSummariser(survey.target, share)
    finders = {
        name: DistinctFinder(object if is_set else float) for name, is_set in survey.categorical.items()
    }
    samples = []
    for first_row, batch in batches:
        labels.add(first_row, batch)
        shape = (batch.num_rows,)
        weights = labels.weights(first_row, batch)
        ignored = np.flatnonzero(weights == 0)
        draws = row_draws(stream("bins"), first_row, scratch.array("draws", shape))
        sampled = np.flatnonzero((draws < survey.sample_share) & (weights > 0))
        samples.append(Sample(first_row, weights[sampled], np.empty((len(finders), len(sampled)), np.uint64)))
        keys, numbers = scratch.array("keys", shape, np.uint64), scratch.array("numbers", shape)
        for (name, finder), cells in zip(finders.items(), samples[-1].cells, strict=True):
            if categorical := survey.categorical[name]:
                cells[:] = keys_of(batch[name], keys)[sampled]
            else:
                cells[:] = numbers_of(batch[name], numbers)[sampled].view(np.uint64)
                float_keys(numbers, keys)
            keys[ignored] = 0
            finder.add(keys, batch[name] if categorical else numbers)
    return Summary(labels.result(), {name: finder.result() for name, finder in finders.items()}, samples)
