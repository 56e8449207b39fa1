"""The reducer's side of the first pass: from merged summaries to bins."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.binning import category_thresholds, choose_thresholds
from dboost.learning.sketch import sample_size
from dboost.model.encodings import Categories, Numbers
from dboost.model.ensemble import Target
from dboost.model.exporting.rounding import lost_in_float32
from dboost.training.dataset.labels import LabelSummary
from dboost.training.dataset.summaries import Summarise, Survey
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards
from dboost.training.protocol.source import natural_key

_SAMPLE_CELLS = 2**22  # The most that one request samples.
_MANY_FEATURES, _LEAST_BINS, _BINS_IF_FULL = 256, 16, 4096


class Findings(NamedTuple):
    labels: LabelSummary
    features: list[BinnedFeature]
    """All but the categories that are too many for bins."""
    cardinalities: dict[str, int]
    """Of the category columns."""
    checksums: dict[str, int]


@dataclass(frozen=True)
class Sketch:
    """How a table's bins are chosen."""

    target: Target
    categorical: Mapping[str, bool]
    rows: int
    max_bins: int

    @property
    def sample_share(self) -> float:
        return sample_size(len(self.categorical)) / self.rows

    def _bins_for(self, sample: Array) -> int:
        """In a wide table, histograms outweigh the rows. So a column of mostly zeros gets bins by its non-zeros."""
        if len(self.categorical) <= _MANY_FEATURES or not len(sample):
            return self.max_bins - 1
        return min(
            self.max_bins - 1, max(_LEAST_BINS, _BINS_IF_FULL * int(np.count_nonzero(sample)) // len(sample))
        )

    def surveys(self) -> Iterator[Survey]:
        """Columns go in blocks, so that the sample of a wide table fits in memory."""
        names = sorted(self.categorical, key=natural_key)
        width = _SAMPLE_CELLS // min(self.rows, sample_size(len(names)))
        for start in range(0, len(names), width):
            block = {name: self.categorical[name] for name in names[start : start + width]}
            yield Survey(self.target, block, self.sample_share)

    def choose_bins(self, shards: Shards, weigh: Callable[[Array], Array] | None = None) -> Findings:
        """`weigh` takes row numbers and gives the weights to use in place of the rows' own."""
        features, cardinalities, checksums = [], {}, dict[str, int]()
        for survey in self.surveys():
            summary = shards.ask(Summarise(TRAIN, survey))
            checksums |= summary.checksums
            samples = sorted(summary.samples, key=lambda sample: sample.rows[0])
            weights = None
            if samples and (weigh or self.target.weight is not None):
                weights = np.concatenate(
                    [weigh(sample.rows) if weigh else sample.weights for sample in samples]
                )
            columns = zip(*(sample.numbers for sample in samples), strict=True)
            for name, categorical in survey.categorical.items():
                distinct = summary.distinct[name]
                if not categorical:
                    values = np.concatenate(next(columns, [np.empty(0)]))
                    thresholds = choose_thresholds(values, weights, distinct.values, self._bins_for(values))
                    lost = lost_in_float32(thresholds, values, distinct.values if distinct.complete else None)
                    features.append(BinnedFeature(Numbers((name,), lost), thresholds))
                    continue
                cardinalities[name] = distinct.count
                if distinct.count < self.max_bins:
                    vocabulary = distinct.vocabulary()
                    features.append(
                        BinnedFeature(Categories((name,), vocabulary), category_thresholds(vocabulary))
                    )
        return Findings(summary.labels, features, cardinalities, checksums)
