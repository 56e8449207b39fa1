"""Which parts of one date column have an effect on one signal of a sample."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.merging import ordered_sum
from dboost.model.calendar_parts import DAY_OF_MONTH, DAY_OF_YEAR, PARTS, TIME_OF_DAY, WEEKDAY
from dboost.training.calendar_features.cycles import CYCLES
from dboost.training.calendar_features.evidence import FOLDS, Cells
from dboost.training.calendar_features.residuals import Grouping, Trend, additive_effects
from dboost.training.protocol.bin_layout import BinLayout

# These are standard deviations. Interactions need more because many are tried, and so does an effect that has had
# few cycles to repeat in, because wandering labels can look alike twice.
_EVIDENCE, _INTERACTION_EVIDENCE, _FEW_CYCLES_EVIDENCE = 3.25, 4.25, 0.75
_LEAST_CYCLES = 1.5
_ROUNDING = 1e-9  # A smaller share of the gradients' variance may come from rounding alone.
_MOST_FEATURES, _MOST_CATEGORIES, _FINE_FEATURES = 24, 8, 4
_MOST_EFFECT_GROUPS, _PARTNER_GROUPS, _MOST_PARTNER_CATEGORIES = 64, 4, 64
_PARTNER_PARTS = {TIME_OF_DAY: (WEEKDAY, 1), WEEKDAY: (TIME_OF_DAY, 180), DAY_OF_MONTH: (DAY_OF_YEAR, 31)}
"""For some parts, another part within whose levels of this width their effects may differ."""


class DateScreening:
    """Examines sampled rows that all have a date in `column`, and are in the order of their clocks."""

    def __init__(self, layout: BinLayout, column: str, clocks: Array, bins: Array, signal: Array) -> None:
        self._layout, self._column, self._clocks, self._bins = layout, column, clocks, bins
        self._gradients, self._hessians = signal
        squares, hessian = ordered_sum(signal[0] * signal[0]), ordered_sum(signal[1])
        self._least_gain = _ROUNDING * squares / hessian * len(clocks)
        self._values = {part: PARTS[part](clocks) for part in CYCLES}
        self._trends: dict[str, Trend] = {}

    def useful_parts(self, among: Collection[str]) -> list[str]:
        """Return those of these parts that matter alone or in an interaction, and that no column holds already."""
        varied = [x for x in CYCLES if np.ptp(self._values[x]) and self._trend(x).cycles >= _LEAST_CYCLES]
        # Another column can hide an effect, but it can also stand in for one, as temperature does for the season.
        views, found = [self._residuals, self._centred], []
        for part in varied:
            if self._has_effect(part, detrended := list(map(self._trend(part).removed_from, views))):
                found.append(part)
            if part in found and part != DAY_OF_YEAR:  # For all the other parts, the season is in the trend.
                levels = Grouping.of(self._levels(part, CYCLES[part].level_widths[0]), self._hessians)
                effects = (self._hessians * levels.means(own).take(levels.codes) for own in detrended)
                views = [view - effect for view, effect in zip(views, effects, strict=True)]
        if untested := [x for x in varied if x in among and x in _PARTNER_PARTS and x not in found]:
            residuals = self._trend(WEEKDAY).removed_from(views[0])
            found += [part for part in untested if self._interacts(part, residuals)]
        return [part for part in found if part in among and not self._is_a_column(part)]

    def _levels(self, part: str, width: int) -> Array:
        return CYCLES[part].levels(self._values[part], width)

    def _trend(self, part: str) -> Trend:
        if part not in self._trends:
            levels = Grouping.of(self._levels(part, CYCLES[part].level_widths[0]), self._hessians)
            self._trends[part] = Trend(self._clocks, self._hessians, CYCLES[part].minutes, levels)
        return self._trends[part]

    def _cell_numbers(self, part: str, width: int) -> tuple[Array, int]:
        """Number each row's fold and level together. Also returns the number of levels."""
        cycle = CYCLES[part]
        levels = -(-len(cycle.values) // width)
        folds = cycle.numbers(self._clocks, self._values[part]) % FOLDS
        return (folds * levels + self._levels(part, width)).astype(np.intp), levels

    def _cells(self, numbers: Array, gradients: Array, levels: int, groups: int) -> Cells:
        shape = FOLDS, levels, groups
        return Cells(
            *(np.bincount(numbers, x, math.prod(shape)).reshape(shape) for x in (gradients, self._hessians))
        )

    def _has_effect(self, part: str, views: Sequence[Array]) -> bool:
        needed = _EVIDENCE + _FEW_CYCLES_EVIDENCE / (self._trend(part).cycles - 1)
        numberings = (self._cell_numbers(part, width) for width in CYCLES[part].level_widths)
        tables = (self._cells(numbers, view, levels, 1) for numbers, levels in numberings for view in views)
        return any(cells.evidence(self._least_gain) > needed for cells in tables)

    def _interacts(self, part: str, gradients: Array) -> bool:
        numbers, levels = self._cell_numbers(part, CYCLES[part].level_widths[0])
        for codes in self._partners(part):
            groups = int(codes.max()) + 1
            cells = self._cells(numbers * groups + codes, gradients, levels, groups).centred()
            if cells.evidence(self._least_gain) > _INTERACTION_EVIDENCE:
                return True
        return False

    def _partners(self, part: str) -> Iterator[Array]:
        """Yield the ways of grouping the rows within which a part's effects may differ."""
        yield self._levels(*_PARTNER_PARTS[part])
        if part != DAY_OF_MONTH:
            yield from self._feature_partners

    @cached_property
    def _feature_partners(self) -> list[Array]:
        others = [feature for feature in self._features if not self._is_own(feature)]
        return [
            self._bins[x] % _MOST_PARTNER_CATEGORIES
            if self._layout.categorical[x]
            else self._coarse(x, _PARTNER_GROUPS)
            for x in others
        ]

    def _is_own(self, feature: int) -> bool:
        return self._column in self._layout.features[feature].encoding.columns

    def _coarse(self, feature: int, groups: int) -> Array:
        """Merge a feature's neighbouring bins into about so many groups. Missing values stay apart."""
        bins, count = self._bins[feature], len(self._layout.features[feature].thresholds) + 1
        if self._layout.categorical[feature] or count <= groups:
            return np.asarray(bins)
        return np.asarray(((np.arange(256) - 1) * groups // count + 1).clip(0).astype(np.uint8).take(bins))

    @cached_property
    def _centred(self) -> Array:
        mean = ordered_sum(self._gradients) / ordered_sum(self._hessians)
        return np.asarray(self._gradients - self._hessians * mean)

    def _grouping(self, feature: int) -> Grouping:
        groups = min(_MOST_EFFECT_GROUPS, max(2, math.isqrt(len(self._clocks)) // 2))
        return Grouping.of(self._coarse(feature, groups), self._hessians)

    @cached_property
    def _features(self) -> list[int]:
        """The features with the strongest effects, and some categories, which often matter only in interactions."""
        gains = [x.gain(x.means(self._centred)) for x in map(self._grouping, range(len(self._layout)))]
        ranked = sorted(range(len(gains)), key=lambda feature: -gains[feature])
        categories = [feature for feature in ranked[_MOST_FEATURES:] if self._layout.categorical[feature]]
        return ranked[:_MOST_FEATURES] + categories[:_MOST_CATEGORIES]

    @cached_property
    def _residuals(self) -> Array:
        """The gradients without the effects of the other columns. The strongest are also fitted bin by bin."""
        coarse, fine = self._features, self._features[:_FINE_FEATURES]
        groupings = [
            *map(self._grouping, coarse),
            *(Grouping.of(self._bins[x], self._hessians) for x in fine),
        ]
        effects, features = additive_effects(self._centred, self._hessians, groupings), coarse + fine
        return np.asarray(
            self._centred - sum(x for index, x in effects.items() if not self._is_own(features[index]))
        )

    def _is_a_column(self, part: str) -> bool:
        """Whether the bins of some feature already divide the rows exactly as the part's bins would."""
        levels = self._levels(part, CYCLES[part].bin_width)
        _, firsts, codes = np.unique(levels, return_index=True, return_inverse=True)
        ascending = np.sort(self._bins[:, firsts], axis=1)
        candidates = np.flatnonzero((ascending[:, 1:] != ascending[:, :-1]).all(axis=1))
        return any(np.array_equal(bins[firsts].take(codes), bins) for bins in self._bins[candidates])
