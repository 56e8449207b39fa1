"""The reducer's side of the first pass: from merged summaries to bins."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dboost.kernels.jit import Array
from dboost.kernels.summaries import DISTINCT_KEPT
from dboost.learning.binning import category_thresholds, thresholds_by_count, thresholds_by_weight
from dboost.learning.sketch import sample_size
from dboost.model.encodings import Categories, Numbers
from dboost.model.ensemble import Target
from dboost.model.float32 import fits_float32, is_doubtful, lost_in_float32
from dboost.training.dataset.labels import LabelSummary
from dboost.training.dataset.summaries import Summarise, Summary, SummarySpec
from dboost.training.protocol.bin_layout import BinnedFeature
from dboost.training.protocol.partition import TRAIN, cut
from dboost.training.protocol.requests import Shards
from dboost.training.protocol.source import natural_key

_SAMPLE_CELLS = 2**22  # The most values that one request samples.
_BLOCK_CELLS = 2**17  # A thread chooses the bins of about this many sampled values at a time.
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

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self.categorical, key=natural_key)

    def summary_specs(self) -> Iterator[SummarySpec]:
        """Yield what each pass is to summarise. Columns go in blocks, so that their sample fits in memory."""
        width = _SAMPLE_CELLS // min(self.rows, sample_size(len(self._names)))
        for start in range(0, len(self._names), width):
            block = {name: self.categorical[name] for name in self._names[start : start + width]}
            yield SummarySpec(self.target, block, self.sample_share)

    def choose_bins(
        self, shards: Shards, weigh: Callable[[Array], Array] | None = None, threads: int = 1
    ) -> TableSummary:
        """Summarise the table and choose its bins. `weigh` maps row numbers to weights that replace their own."""
        features, cardinalities, checksums = dict[str, BinnedFeature](), {}, dict[str, int]()
        is_weighed = weigh is not None or self.target.weight is not None
        for spec in self.summary_specs():
            has_all_columns = len(spec.categorical) == len(self.categorical)
            summary = shards.ask(Summarise(TRAIN, replace(spec, is_weighed=is_weighed), has_all_columns))
            labels = summary.labels
            checksums |= summary.checksums
            summary.samples.sort(key=lambda sample: sample.rows[0])
            weights = None
            if summary.samples and is_weighed:
                weights = np.concatenate([weigh(x.rows) if weigh else x.weights for x in summary.samples])
            sampled_cells = sum(sample.numbers.size for sample in summary.samples)
            cells = sampled_cells + summary.numbers.distinct.keys.size
            blocks = cut(range(len(spec.numbers)), 1 + cells // _BLOCK_CELLS)
            with ThreadPoolExecutor(threads) as pool:
                for binned in pool.map(partial(self._bin_numbers, summary, weights), blocks):
                    features |= binned
            for name, distinct in summary.categories.items():
                cardinalities[name] = distinct.count
                if distinct.count < self.max_bins:
                    vocabulary = distinct.vocabulary()
                    features[name] = BinnedFeature(
                        Categories((name,), vocabulary), category_thresholds(vocabulary)
                    )
            del summary  # This frees the sample before the next block of columns is read.
        in_order = [features[name] for name in self._names if name in features]
        return TableSummary(labels, in_order, cardinalities, checksums)

    def _bin_numbers(self, summary: Summary, weights: Array | None, block: range) -> dict[str, BinnedFeature]:
        """Choose the bins of some of a summary's number columns."""
        columns, rows = slice(block.start, block.stop), sum(len(sample.rows) for sample in summary.samples)
        parts = [sample.numbers[columns] for sample in summary.samples]
        samples = np.concatenate(parts, axis=1) if parts else np.empty((len(block), 0))
        distinct, bins = summary.numbers.distinct.values(columns), self._bins_for(samples, rows)
        if weights is None:
            thresholds = thresholds_by_count(samples, rows - samples.shape[1], distinct, bins)
        else:
            thresholds = thresholds_by_weight(samples, weights, distinct, bins)
        by_column, lost = thresholds.by_column(), [tuple[float, ...]()] * len(block)
        if not (is_exact := fits_float32(samples) & fits_float32(distinct)).all():
            in_doubt = thresholds.ends.searchsorted(np.flatnonzero(is_doubtful(thresholds.values)), "right")
            for index in np.unique(in_doubt[~is_exact[in_doubt]]):
                lost[index] = self._lost(by_column[index], samples[index], rows, distinct[index])
        return {
            name: BinnedFeature(Numbers((name,), own_lost), own)
            for name, own_lost, own in zip(summary.numbers.names[columns], lost, by_column, strict=True)
        }

    def _bins_for(self, samples: Array, rows: int) -> Array:
        """Return how many bins each column gets. In a wide table, one of mostly zeros gets fewer, to save time."""
        if len(self.categorical) <= _MANY_FEATURES or not rows:
            return np.full(len(samples), self.max_bins - 1)
        by_non_zeros = _BINS_IF_FULL * np.count_nonzero(samples, axis=1) // rows
        return np.asarray(np.minimum(self.max_bins - 1, np.maximum(_LEAST_BINS, by_non_zeros)))

    def _lost(self, thresholds: Array, sample: Array, rows: int, distinct: Array) -> tuple[float, ...]:
        sample = np.concatenate([sample, np.zeros(rows - len(sample))])
        distinct = np.unique(sample) if self.sample_share >= 1 else distinct
        distinct = distinct[~np.isnan(distinct)]
        return lost_in_float32(thresholds, sample, distinct if len(distinct) < DISTINCT_KEPT else None)
