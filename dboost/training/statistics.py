"""The reducer's side of target statistics. `dboost.learning.statistics` explains them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.binning import choose_thresholds
from dboost.learning.scaling import Scales
from dboost.learning.statistics import (
    FOLDS,
    MOST_OUTPUTS,
    CategorySample,
    FoldSums,
    Noise,
    alike_rows_are_copies,
    choose_pairs,
    is_informative,
)
from dboost.model.encodings import Statistic
from dboost.model.vocabulary import Vocabulary
from dboost.training.layout import SMALL_CATEGORIES, BinnedFeature, Layout
from dboost.training.messages import (
    AddFeatures,
    AssignFolds,
    EncodeCategories,
    SampleContents,
    SampleKeys,
    SampleRows,
    Shards,
    TallyCategories,
)
from dboost.training.specs import FitSpec

MOST_CATEGORIES = 2**20
"""Of one column, which are its most frequent. The rest count as new."""
_CATEGORIES_IN_ALL, _CATEGORIES_OF_A_PAIR = 2**21, 2**16
_SAMPLED_KEYS, _SAMPLED_ROWS, _SAMPLED_CELLS = 2**21, 2**16, 2**21
_BLOCK_CATEGORIES = 2**16  # Whose sums travel at once.
_BINS = 64  # Finer bins would help trees to tell the folds apart.


@dataclass(frozen=True)
class StatisticsMaker:
    """Works on the gradients that the shards stored for round 0."""

    shards: Shards
    spec: FitSpec
    scales: Scales
    noise: Noise

    def add_features(self, cardinalities: Mapping[str, int]) -> Layout:
        large = [
            name
            for name, count in cardinalities.items()
            if count > min(SMALL_CATEGORIES, len(self.spec.layout.categories.get(name, (0, ()))[1]))
        ]
        if not large:
            return self.spec.layout
        self.shards.ask(
            AssignFolds(self._has_copies(min(large, key=cardinalities.__getitem__), cardinalities))
        )
        wanted: dict[tuple[str, ...], int] = {
            (name,): limit for name, limit in _share_out(large, cardinalities).items()
        }
        wanted |= dict.fromkeys(self._choose_pairs(list(cardinalities), large), _CATEGORIES_OF_A_PAIR)
        made = {}
        for columns, limit in wanted.items():
            keys = self._frequent_keys(columns, math.prod(cardinalities[name] + 1 for name in columns), limit)
            if len(keys) and (features := self._make(columns, keys)):
                made[columns] = features
        if not made:
            return self.spec.layout
        layout = Layout(
            [*self.spec.layout.features, *(feature for features in made.values() for feature in features)]
        )
        self.shards.ask(AddFeatures(layout, tuple(made)))
        return layout

    def _has_copies(self, coarsest: str, categories: Iterable[str]) -> bool:
        """A group holds its own copies. With two columns, alike rows are all that a pair can learn from."""
        if self.spec.group is not None or len({*self.spec.layout.columns, *categories}) <= 2:
            return False
        samples = self.shards.ask(SampleContents(coarsest, _SAMPLED_ROWS / self.spec.rows))
        return alike_rows_are_copies(*map(np.concatenate, zip(*samples, strict=True)))

    def _choose_pairs(self, columns: list[str], large: list[str]) -> list[tuple[str, ...]]:
        if len(columns) < 2:
            return []
        share = min(_SAMPLED_ROWS, _SAMPLED_CELLS // len(columns)) / self.spec.rows
        numbers, *fields = map(np.concatenate, zip(*self.shards.ask(SampleRows(columns, share)), strict=True))
        folds, pairs, *keys = (field[np.argsort(numbers)] for field in fields)
        gradients, hessians = np.ascontiguousarray(pairs.T, np.float64)
        sample = CategorySample(dict(zip(columns, keys, strict=True)), folds, gradients, hessians)
        return choose_pairs(sample, large, self.noise) if len(numbers) else []

    def _frequent_keys(self, columns: tuple[str, ...], cardinality: int, limit: int) -> Array:
        """Most frequent first, in a sample that is large enough to meet all but the rarest."""
        share = min(_SAMPLED_KEYS, max(_SAMPLED_ROWS * 4, 16 * min(cardinality, limit))) / self.spec.rows
        keys, counts = np.unique(
            np.concatenate(self.shards.ask(SampleKeys(columns, share))), return_counts=True
        )
        return keys[np.argsort(-counts, kind="stable")[:limit]]

    def _make(self, columns: tuple[str, ...], keys: Array) -> list[BinnedFeature]:
        """The most frequent categories decide whether the columns tell anything, and the smoothing and bins."""
        size = _BLOCK_CATEGORIES // min(MOST_OUTPUTS, self.spec.objective.outputs)
        values, thresholds = [], list[Array]()
        for start in range(0, len(keys), size):
            block = Vocabulary(keys[start : start + size])
            counts, sums = self._tally(columns, block)
            if start == 0:
                fits = {output: one.best_smoothing(self.noise) for output, one in enumerate(sums)}
                smoothings = {
                    output: smoothing for output, (gain, smoothing) in fits.items() if is_informative(gain)
                }
                if not smoothings:
                    return []
            tables = [sums[output].steps(smoothing) for output, smoothing in smoothings.items()]
            tables += [_others_in_category(counts)] if len(columns) == 1 else []
            thresholds = thresholds or [_thresholds(table, counts) for table in tables]
            bins = np.stack(
                [_bins(edges, table) for edges, table in zip(thresholds, tables, strict=True)], axis=-1
            )
            others = np.array([_bins(edges, np.zeros(())) for edges in thresholds])
            self.shards.ask(EncodeCategories(columns, block, bins, others))
            values.append(np.stack([table[:, FOLDS] for table in tables]))
        vocabulary, meanings = Vocabulary(keys), [*(f"effect {output}" for output in smoothings), "count"]
        return [
            BinnedFeature(Statistic(columns, vocabulary, table, meaning), edges)
            for table, meaning, edges in zip(
                np.concatenate(values, axis=1), meanings, thresholds, strict=False
            )
        ]

    def _tally(self, columns: tuple[str, ...], block: Vocabulary) -> tuple[Array, list[FoldSums]]:
        tallies, scales = self.shards.ask(TallyCategories(columns, block, self.scales)), self.scales
        lanes = range(1, tallies.shape[2], 2)
        sums = [
            FoldSums(tallies[..., lane] / scales.gradient, tallies[..., lane + 1] / scales.hessian)
            for lane in lanes
        ]
        return tallies[..., 0], sums


def _share_out(columns: list[str], cardinalities: Mapping[str, int]) -> dict[str, int]:
    """How many categories each column may keep. The small take what they need, and the large share the rest."""
    limits, left = {}, _CATEGORIES_IN_ALL
    for done, name in enumerate(sorted(columns, key=cardinalities.__getitem__)):
        limits[name] = min(MOST_CATEGORIES, left // (len(columns) - done))
        left -= min(limits[name], cardinalities[name])
    return {name: limits[name] for name in columns}


def _others_in_category(counts: Array) -> Array:
    """Shaped like `FoldSums.steps`. A training row does not count itself, as a new row would not."""
    return np.asarray((counts.sum(axis=1, keepdims=True) - (np.arange(FOLDS + 1) < FOLDS)).astype(np.float32))


def _thresholds(table: Array, counts: Array) -> Array:
    present = counts > 0
    return choose_thresholds(
        table[:, :FOLDS][present].astype(np.float64), counts[present], np.empty(0), _BINS
    )


def _bins(thresholds: Array, values: Array) -> Array:
    return (np.searchsorted(thresholds, values) + 1).astype(np.uint8)
