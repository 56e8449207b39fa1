"""Choosing the features that large category columns get, and having the shards add them to the pages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.binning import category_thresholds, choose_thresholds
from dboost.learning.quantisation import Noise, Scales
from dboost.model.encodings import Categories, Statistic
from dboost.model.ensemble import Ensemble
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.bin_layout import SMALL_CATEGORIES, BinLayout, BinnedFeature
from dboost.training.protocol.fit_spec import FitSpec
from dboost.training.protocol.partition import TRAIN, cut
from dboost.training.protocol.requests import Shards
from dboost.training.target_encoding.evidence import Examiner, Verdict
from dboost.training.target_encoding.folds import Periods, RandomFolds
from dboost.training.target_encoding.migration import recover_statistics
from dboost.training.target_encoding.naming import NameCategories, Wanted
from dboost.training.target_encoding.outputs import statistic_outputs, statistic_units
from dboost.training.target_encoding.requests import (
    AddFeatures,
    AssignFolds,
    EncodeCategories,
    SampleContents,
    SampledRows,
    SampleRows,
)
from dboost.training.target_encoding.screening import Screening, alike_rows_are_copies
from dboost.training.target_encoding.tallies import LIKELIEST, MOST_EFFECTS, SIZE, FrequentCategories, bins_of

_CATEGORIES_IN_ALL, _CATEGORIES_OF_A_COLUMN, _CATEGORIES_TIMES_OUTPUTS = 2**21, 2**20, 2**23
_BLOCK_CATEGORIES = 2**16  # The sums of this many categories, for one output, travel at once.
_SAMPLED_ROWS, _SAMPLED_BYTES, _SAMPLED_GRADIENTS = 2**16, 2**24, 2**19
_MOST_DATE_ORDERS = 2
# For weak effects, fine bins would only help trees to tell the folds apart.
_COARSE_BINS, _FINE_BINS = 32, 255
_SLOPES_WORTH_SPLITS, _SLOPES_WORTH_STATISTICS = 0.02, 0.05  # Shares of the variance that slopes explain.
_SIZES_WORTH_SPLITS = 0.02
_MOST_NATIVE_FEATURES, _LEAST_NATIVE_ROWS = 32, 4
_TOO_MANY_TO_MEMORISE = 256  # Trees cannot memorise a category that has this many rows.


@dataclass(frozen=True)
class CategoryColumns:
    """What the encoder needs to know of the data, beyond the pages' layout."""

    cardinalities: Mapping[str, int]
    max_bins: int
    has_time: bool
    dates: Sequence[str]
    """The feature columns that hold dates."""
    validation: tuple[str, int] | None
    """The name and the number of rows of the validation set that effects are tested on."""
    statistics_of: Ensemble | None = None
    """A model from the first release, whose statistics the fit takes over in place of making its own."""


class CategoryEncoder:
    """Adds features for large category columns, from the gradients that the shards stored for round 0."""

    def __init__(self, shards: Shards, spec: FitSpec, data: CategoryColumns) -> None:
        self._shards, self._spec, self._data = shards, spec, data
        self._block = _BLOCK_CATEGORIES // statistic_outputs(spec)
        wanted, binned = spec.params.category_statistics, spec.layout.categories
        self._with_statistics = [
            name for name in data.cardinalities if wanted is True or name in (wanted or ())
        ]
        self.large = [
            name
            for name, count in data.cardinalities.items()
            if name not in binned or (count > SMALL_CATEGORIES and name in self._with_statistics)
        ]
        """The columns that may get more features."""
        self._made: dict[tuple[str, ...], list[BinnedFeature]] = {}
        self._hidden_shares = dict.fromkeys(data.cardinalities, 0.0)

    def encode(self, scales: Scales, noise: Noise) -> None:
        """Choose the new features, and have the shards compute their bins."""
        scales, noise = statistic_units(self._spec, scales, noise)
        # Copies of a row are in its group, so with groups they share a fold anyway.
        self._shards.ask(AssignFolds(self._spec.group is None and self._has_copies()))
        if (model := self._data.statistics_of) is not None:
            self._made = recover_statistics(self._shards, model, scales, noise, self._block)
        elif (examiner := self._examiner(scales, noise)) is not None:
            self._encode_columns_and_pairs(examiner)

    def encode_sizes(self, scales: Scales, noise: Noise, are_uneven: bool) -> None:
        """Go on with the sizes of the categories' labels, whose gradients the shards now hold."""
        limits = {name: most for name, most in self._limits().items() if name in self._with_statistics}
        if self._data.statistics_of is not None or not limits:
            return
        if (examiner := self._examiner(*statistic_units(self._spec, scales, noise))) is None:
            return
        examiner = replace(examiner, measure=SIZE)
        for column, most in limits.items():
            categories = self._frequent((column,), most)
            verdict = examiner.examine(categories[: self._block])
            first_only = {output: x for output, x in verdict.smoothings.items() if output == 0}
            self._add_statistics(examiner, categories, replace(verdict, smoothings=first_only))
            # The few largest categories have most of the loss, and native splits can tell each from the rest.
            has_splits = column in self._spec.layout.categories or ("splits", column) in self._made
            if are_uneven and verdict.explained > _SIZES_WORTH_SPLITS and not (has_splits or verdict.fades):
                self._add_native_splits(categories)

    def add_features(self) -> BinLayout:
        """Add the encoded features to the pages. Returns the layout that the pages then have."""
        before = self._spec.layout
        if not self._made:
            return before
        layout = BinLayout([*before.features, *(x for features in self._made.values() for x in features)])
        shares = {index: self._hidden_shares.get(name) for name, (index, _) in before.categories.items()}
        hidden = {index: share for index, share in shares.items() if share}
        self._shards.ask(AddFeatures(layout, tuple(self._made), hidden))
        return layout

    def _encode_columns_and_pairs(self, examiner: Examiner) -> None:
        useless = []
        for name, most in self._limits().items():
            # A verdict holds sums by category, which are too large to keep for every column.
            verdict = self._encode_column(examiner, name, most)
            if verdict.fades and not verdict.smoothings:
                useless.append(name)
        useful = set(self._with_statistics).difference(useless)
        for pair in examiner.screening.choose_pairs(useful, self.large):
            categories = self._frequent(pair, self._block)
            self._add_statistics(examiner, categories, examiner.examine(categories))

    def _has_copies(self) -> bool:
        """Whether rows with equal features are copies. With two columns they are not, or no pair could learn."""
        spec, cardinalities = self._spec, self._data.cardinalities
        if len({*spec.layout.columns, *cardinalities}) <= 2:
            return False
        coarsest = min(self.large, key=cardinalities.__getitem__)
        samples = self._shards.ask(SampleContents(coarsest, _SAMPLED_ROWS / spec.rows))
        return alike_rows_are_copies(*map(np.concatenate, zip(*samples, strict=True)))

    def _examiner(self, scales: Scales, noise: Noise) -> Examiner | None:
        """Sample the rows that effects are tested on. Returns None if the sample has no row that is learnt from."""
        data, spec = self._data, self._spec
        if (sample := self._training_sample()) is None:
            return None
        periods = Periods.evenly(None, sample.times)
        time, likely_times = periods if data.has_time and len(periods.ends) else None, []
        if time is None:
            dates = [index for index, x in enumerate(spec.layout.encodings) if x.columns[0] in data.dates]
            positions = {x: sample.bins[:, x] for x in dates[:_MOST_DATE_ORDERS]}
            likely_times = [
                *((Periods.evenly(x, own), own) for x, own in positions.items()),
                (periods, sample.times),
            ]
        return Examiner(
            self._shards,
            scales,
            Screening(sample, list(data.cardinalities), noise),
            time,
            likely_times,
            validation=self._sample(*data.validation) if data.validation else None,
            has_log_scores=spec.objective.link not in ("identity", "sorted"),
        )

    def _training_sample(self) -> SampledRows | None:
        """Sample the training rows. If all their groups drew the same fold, folds are first drawn again by row."""
        sample = self._sample(TRAIN, self._spec.rows)
        if sample is None or self._spec.group is None or np.ptp(sample.folds):
            return sample
        self._shards.ask(AssignFolds(self._has_copies(), by_group=False))
        return self._sample(TRAIN, self._spec.rows)

    def _sample(self, dataset: str, rows: int) -> SampledRows | None:
        columns, spec = list(self._data.cardinalities), self._spec
        row_bytes = 8 * len(columns) + len(spec.layout)
        size = min(_SAMPLED_ROWS, _SAMPLED_BYTES // row_bytes, _SAMPLED_GRADIENTS // statistic_outputs(spec))
        sample = SampledRows.in_order(self._shards.ask(SampleRows(dataset, columns, size / rows)))
        return sample if len(sample.numbers) else None

    def _frequent(self, columns: tuple[str, ...], most: int) -> FrequentCategories:
        expected = math.prod(self._data.cardinalities[name] + 1 for name in columns)
        return FrequentCategories.sample(self._shards, columns, self._spec.rows, expected, most)

    def _limits(self) -> dict[str, int]:
        """How many categories each column may keep. The small take what they need, and the large share the rest."""
        cardinalities, limits, left = self._data.cardinalities, {}, _CATEGORIES_IN_ALL
        most = min(_CATEGORIES_OF_A_COLUMN, _CATEGORIES_TIMES_OUTPUTS // statistic_outputs(self._spec))
        for done, name in enumerate(sorted(self.large, key=cardinalities.__getitem__)):
            limits[name] = min(most, left // (len(self.large) - done))
            left -= min(limits[name], cardinalities[name])
        return {name: limits[name] for name in self.large}

    def _encode_column(self, examiner: Examiner, column: str, most: int) -> Verdict:
        categories, layout = self._frequent((column,), most), self._spec.layout
        verdict = examiner.examine(first_block := categories[: self._block])
        self._hidden_shares[column] = examiner.hidden_share(categories, verdict)
        if has_statistics := column in self._with_statistics:
            self._add_statistics(examiner, categories, verdict)
        if column in layout.categories:  # It has native splits already, which can learn slopes.
            return verdict
        if verdict.fades and np.median(categories.counts) < _TOO_MANY_TO_MEMORISE:
            return verdict
        # With statistics, pairs stand for what other category columns add.
        others = {
            i: x.columns[0] for i, x in enumerate(layout.encodings) if not (has_statistics and x.categorical)
        }
        slopes = examiner.screening.choose_slopes(column, others)
        for contrast, explained in slopes:
            if has_statistics and explained > _SLOPES_WORTH_STATISTICS:
                self._add_statistics(examiner, categories, examiner.examine(first_block, contrast))
        # Native splits cost time in every round, so a column gets them only for what statistics would miss.
        if has_statistics:
            has_slopes = any(explained > _SLOPES_WORTH_SPLITS for _, explained in slopes)
            is_needed = has_slopes or len(verdict.smoothings) > MOST_EFFECTS
        else:
            is_needed = bool(verdict.explained or slopes)
        if is_needed:
            self._add_native_splits(categories)
        return verdict

    def _add_native_splits(self, categories: FrequentCategories) -> None:
        """Add features that trees split by category. Each has a byte's worth, and takes others as missing."""
        (column,), (keys,), width = categories.columns, categories.column_keys, self._data.max_bins - 1
        is_chosen = (keys != 0) & (categories.counts >= _LEAST_NATIVE_ROWS)
        known = Vocabulary(keys[keys != 0])
        if not len(chosen := categories[np.flatnonzero(is_chosen)[: _MOST_NATIVE_FEATURES * width]]):
            return
        wanted = Wanted((column,), chosen.vocabulary)
        (values,) = self._shards.ask(NameCategories([wanted]))[0].values(wanted) or [[]]
        parts = cut(range(len(chosen)), -(-len(chosen) // width))
        bins, features = np.zeros((len(chosen), RandomFolds.count + 1, len(parts)), np.uint8), []
        for index, part in enumerate(parts):
            bins[part, :, index] = np.arange(1, len(part) + 1)[:, None]
            own = Vocabulary(chosen.column_keys[0, part], tuple(values[code] for code in part))
            features.append(BinnedFeature(Categories((column,), own, known), category_thresholds(own)))
        name, hidden = ("splits", column), self._hidden_shares[column]
        missing = np.zeros(len(parts), np.uint8)
        self._shards.ask(
            EncodeCategories(name, (column,), chosen.vocabulary, RandomFolds(), bins, missing, hidden)
        )
        self._made[name] = features

    def _add_statistics(self, examiner: Examiner, categories: FrequentCategories, verdict: Verdict) -> None:
        """Add the statistics that the verdict found useful. The most frequent categories decide their bins."""
        if not verdict.smoothings:
            return
        columns, first, values, thresholds = categories.columns, verdict.tally, [], list[Array]()
        name, hidden = (first.kind, *columns), max(self._hidden_shares[column] for column in columns)
        for start in range(0, len(categories), self._block):
            block = categories[start : start + self._block]
            tally = examiner.tally(block, first.folds, first.contrast) if start else first
            tables = tally.statistics(verdict.smoothings, first.counts.sum(axis=0))
            thresholds = thresholds or [_thresholds(verdict, hidden, *item) for item in tables.items()]
            bins = np.stack(list(map(bins_of, thresholds, tables.values())), axis=-1)
            if_new = np.array([bins_of(edges, np.zeros(())) for edges in thresholds])
            self._shards.ask(
                EncodeCategories(name, columns, block.vocabulary, first.folds, bins, if_new, hidden)
            )
            values.append(np.stack([table[:, -1] for table in tables.values()]))
        self._made[name] = [
            BinnedFeature(Statistic(columns, categories.vocabulary, own, meaning), edges)
            for own, meaning, edges in zip(np.concatenate(values, axis=1), tables, thresholds, strict=True)
        ]


def _thresholds(verdict: Verdict, hidden_share: float, meaning: str, table: Array) -> Array:
    counts = verdict.tally.counts
    is_fine = (
        meaning == LIKELIEST or verdict.tally.measure == SIZE or (verdict.is_decisive and meaning != "count")
    )
    values, masses = table[:, :-1][counts > 0].astype(np.float64), counts[counts > 0]
    if hidden_share:  # Hidden rows have the value 0, which this much weight puts in a bin of its own.
        values, masses = np.append(values, 0.0), np.append(masses, masses.sum())
    return choose_thresholds(values, masses, np.empty(0), _FINE_BINS if is_fine else _COARSE_BINS)
