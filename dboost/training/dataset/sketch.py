"""The reducer's side of the first pass: from merged summaries to bins."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.summaries import DISTINCT_KEPT
from dboost.learning.binning import category_thresholds, choose_thresholds
from dboost.learning.sketch import sample_size
from dboost.model.encodings import Categories, Numbers
from dboost.model.ensemble import Target
from dboost.model.float32 import lost_in_float32
from dboost.training.dataset.labels import LabelSummary
from dboost.training.dataset.summaries import Summarise, SummarySpec
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.requests import Shards
from dboost.training.protocol.source import natural_key

_SAMPLE_CELLS = 2**22  # The most values that one request samples.
_MANY_FEATURES, _LEAST_BINS, _BINS_IF_FULL = 256, 16, 4096


class TableSummary(NamedTuple):
    labels: LabelSummary
    features: list[BinnedFeature]
    """The binned features. Category columns that have too many values for bins are not among them."""
    cardinalities: dict[str, int]
    """The number of distinct values in each category column."""
    checksums: dict[str, int]


@dataclass(frozen=True)
class Sketch:
    """Runs the first pass over a table, and chooses each feature's bins from what that finds."""

    target: Target
    categorical: Mapping[str, bool]
    rows: int
    max_bins: int

    @property
    def sample_share(self) -> float:
        return sample_size(len(self.categorical)) / self.rows

    def _bins_for(self, sample: Array) -> int:
        """Return how many bins a column gets. In a wide table, one of mostly zeros gets fewer, to save time."""
        if len(self.categorical) <= _MANY_FEATURES or not len(sample):
            return self.max_bins - 1
        by_non_zeros = _BINS_IF_FULL * int(np.count_nonzero(sample)) // len(sample)
        return min(self.max_bins - 1, max(_LEAST_BINS, by_non_zeros))

    def _bin_numbers(self, name: str, sample: Array, weights: Array | None, distinct: Array) -> BinnedFeature:
        thresholds = choose_thresholds(sample, weights, distinct, self._bins_for(sample))
        lost = lost_in_float32(thresholds, sample, distinct if len(distinct) < DISTINCT_KEPT else None)
        return BinnedFeature(Numbers((name,), lost), thresholds)

    def summary_specs(self) -> Iterator[SummarySpec]:
        """Yield what each pass is to summarise. Columns go in blocks, so that their sample fits in memory."""
        names = sorted(self.categorical, key=natural_key)
        width = _SAMPLE_CELLS // min(self.rows, sample_size(len(names)))
        for start in range(0, len(names), width):
            block = {name: self.categorical[name] for name in names[start : start + width]}
            yield SummarySpec(self.target, block, self.sample_share)

    def choose_bins(self, shards: Shards, weigh: Callable[[Array], Array] | None = None) -> TableSummary:
        """Summarise the table and choose its bins. `weigh` maps row numbers to weights that replace their own."""
        features, cardinalities, checksums = [], {}, dict[str, int]()
        for spec in self.summary_specs():
            summary = shards.ask(Summarise(TRAIN, spec))
            checksums |= summary.checksums
            samples = sorted(summary.samples, key=lambda sample: sample.rows[0])
            weights = None
            if samples and (weigh or self.target.weight is not None):
                weights = np.concatenate([weigh(x.rows) if weigh else x.weights for x in samples])
            columns = zip(*(sample.numbers for sample in samples), strict=True)
            distinct_numbers = iter(summary.numbers.distinct.values())
            for name, categorical in spec.categorical.items():
                if not categorical:
                    values = np.concatenate(next(columns, [np.empty(0)]))
                    features.append(self._bin_numbers(name, values, weights, next(distinct_numbers)))
                    continue
                distinct = summary.categories[name]
                cardinalities[name] = distinct.count
                if distinct.count < self.max_bins:
                    vocabulary = distinct.vocabulary()
                    thresholds = category_thresholds(vocabulary)
                    features.append(BinnedFeature(Categories((name,), vocabulary), thresholds))
        return TableSummary(summary.labels, features, cardinalities, checksums)
