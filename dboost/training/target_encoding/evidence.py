"""Whether the effects of a column, or of a pair of columns, are real, and whether they carry over to other rows.

An effect can be real and still be useless. A stolen card has several frauds in one day, so its other rows
predict each of them, but they say nothing about that card next month. Such effects are found by testing them on
later rows, and on the validation data.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ordered_sum
from dboost.learning.quantisation import Scales
from dboost.model.encodings import combine_keys
from dboost.training.protocol.requests import Shards
from dboost.training.target_encoding.effects import Agreement, Effects, FoldSums, number_parts
from dboost.training.target_encoding.folds import Folds, Periods, RandomFolds
from dboost.training.target_encoding.requests import Contrast, SampledRows, TallyCategories
from dboost.training.target_encoding.screening import Screening
from dboost.training.target_encoding.tallies import EFFECT, CategoryTally, FrequentCategories

_EVIDENCE = 6.0  # The out-of-fold gain, in units of noise, that chance reaches about once in a hundred.
# Effects fade if other rows show less than this share of their size.
_FADED_LATER, _FADED_IN_VALIDATION = 1 / 2, 1 / 3
# Effects are strong, or decisive, if they explain this share of the gradients' variance.
_STRONG, _DECISIVE = 0.05, 0.2
_STRONG_LOG_EFFECT = 0.25  # Rare events have little variance, so this mean square of log odds is strong too.
_HIDDEN_ROWS_OF_A_CATEGORY, _MOST_HIDDEN = 2, 0.5


@dataclass(frozen=True)
class Verdict:
    tally: CategoryTally
    """The first block of categories, summed by the folds that their statistics are to come from."""
    smoothings: Mapping[int, float]
    """The smoothing of each output that has useful effects, the most useful first."""
    explained: float = 0.0
    """The share of the gradients' variance that the effects explain in random folds."""
    fades: bool = False
    """Whether the effects are much weaker in later rows, or in the validation data."""

    @property
    def is_decisive(self) -> bool:
        return self.explained > _DECISIVE


@dataclass(frozen=True)
class Examiner:
    shards: Shards
    scales: Scales
    screening: Screening
    time: Periods | None
    """The periods of the time column, if the fit has one."""
    likely_times: Sequence[tuple[Periods, Array]]
    """Without a time column, the row orders that may follow time, each with the positions of the sampled rows."""
    validation: SampledRows | None
    has_log_scores: bool
    measure: str = EFFECT

    def tally(self, categories: FrequentCategories, folds: Folds, contrast: Contrast | None) -> CategoryTally:
        request = TallyCategories(categories.columns, categories.vocabulary, folds, contrast, self.scales)
        parts = number_parts(list(categories.column_keys))
        tally = CategoryTally.of(request, self.shards.ask(request), parts, self.screening.noise)
        return replace(tally, measure=self.measure)

    def examine(self, block: FrequentCategories, contrast: Contrast | None = None) -> Verdict:
        """Judge the effects of these categories, or their slopes along a contrast."""
        tally, noise = self.tally(block, RandomFolds(), contrast), self.screening.noise
        smoothings = _informative(enumerate(map(tally.effects, range(len(tally.sums)))))
        if not smoothings:
            return Verdict(tally, {})
        gain = _total(tally.effects(output).agreement(x) for output, x in smoothings.items()).gain
        mean_gain = gain / (int(tally.counts.sum()) * len(tally.sums))
        explained = mean_gain / noise.dispersion
        if self._fades_in_validation(block, tally, smoothings):
            return Verdict(tally, {}, explained, fades=True)
        orders = [self.time] if self.time else []
        # Weak effects cannot wreck a model, and they help on rows like the training rows even if they fade.
        if explained > _STRONG or (self.has_log_scores and mean_gain > _STRONG_LOG_EFFECT * noise.hessian):
            is_by_label = self.screening.is_sorted_by_label
            orders += [periods for periods, x in self.likely_times if not is_by_label(x, block.columns)]
        for periods in orders:
            by_period = self.tally(block, periods, contrast)
            later = {output: by_period.later_effects(output) for output in smoothings}
            agreement = _total(later[output].agreement(x) for output, x in smoothings.items())
            if agreement.is_below(_FADED_LATER, noise.dispersion):
                return Verdict(by_period, _informative(later.items()), explained, fades=True)
            if periods is self.time:
                return Verdict(by_period, smoothings, explained)
        return Verdict(tally, smoothings, explained)

    def hidden_share(self, categories: FrequentCategories, verdict: Verdict) -> float:
        """The share of training rows that should see their category as new, so that trees learn to do without it.

        Effects that all but give the label away would otherwise leave trees nothing to go on for a new category.
        """
        share, counts = 0.0, verdict.tally.counts
        if verdict.is_decisive:
            share = _HIDDEN_ROWS_OF_A_CATEGORY * len(counts) / int(counts.sum())
        if verdict.explained and self.validation is not None:
            codes = self._codes(categories, self.validation)
            excess = int(np.count_nonzero(codes < 0)) / len(codes) - categories.new_share
            share = max(share, math.floor(4 * excess) / 4)  # Whole quarters keep chance out of the model.
        return min(share, _MOST_HIDDEN)

    def _codes(self, categories: FrequentCategories, rows: SampledRows) -> Array:
        positions = map(self.screening.columns.index, categories.columns)
        return categories.vocabulary.codes(combine_keys([rows.keys[:, x].copy() for x in positions]))

    def _fades_in_validation(
        self, block: FrequentCategories, tally: CategoryTally, smoothings: Mapping[int, float]
    ) -> bool:
        if (rows := self.validation) is None:
            return False
        codes, gradients, hessians = self._codes(block, rows), rows.gradients, rows.hessians
        contrast = tally.contrast
        factors = 1.0 if contrast is None else contrast.by_bin[rows.bins[:, contrast.feature]]

        def agreement(output: int) -> Agreement:
            terms = gradients[output] * factors, hessians[output] * factors * factors
            sums = FoldSums(*(np.bincount(codes + 1, x, len(block) + 1)[1:, None] for x in terms))
            return tally.effects(output).agreement_with(sums, smoothings[output])

        centred, hessian = FoldSums(gradients.T, hessians.T).centred().gradients, ordered_sum(hessians)
        dispersion = ordered_sum(centred * centred) / hessian if hessian > 0 else 0.0
        # Where a class is rarer than in training, the same effect moves the gradients less.
        share = _FADED_IN_VALIDATION * min(1.0, dispersion / self.screening.noise.dispersion)
        return _total(map(agreement, smoothings)).is_below(share, dispersion)


def _informative(by_output: Iterable[tuple[int, Effects]]) -> dict[int, float]:
    fits = {output: effects.best_smoothing() for output, effects in by_output}
    return {x: fits[x][1] for x in sorted(fits, key=lambda x: -fits[x][0]) if fits[x][0] > _EVIDENCE}


def _total(agreements: Iterable[Agreement]) -> Agreement:
    return Agreement(*map(math.fsum, zip(*agreements, strict=True)))
