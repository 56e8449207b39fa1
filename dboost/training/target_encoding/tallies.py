"""A column's most frequent categories, their sums by fold, and the statistics that follow from those."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dboost.kernels.jit import Array
from dboost.learning.quantisation import Noise
from dboost.model.encodings import combine_keys
from dboost.model.vocabulary import Vocabulary
from dboost.training.protocol.requests import Shards
from dboost.training.target_encoding.codes import distinct_rows
from dboost.training.target_encoding.effects import Effects, FoldSums, Lag, seen_by_each
from dboost.training.target_encoding.folds import Folds
from dboost.training.target_encoding.requests import Contrast, SampleKeys, TallyCategories

MOST_EFFECTS = 32
"""The most outputs that get a feature each from one column. If there are more, a feature names the likeliest."""
LIKELIEST = "likeliest output"
EFFECT, SIZE = "effect", "size"

_MOST_INTERACTION_EFFECTS = 8
_LEAST_SAMPLED_KEYS, _MOST_SAMPLED_KEYS = 2**18, 2**21


@dataclass(frozen=True)
class FrequentCategories:
    """The most frequent categories of a column, or of a pair of columns, in descending order."""

    columns: tuple[str, ...]
    column_keys: Array
    """Shape (columns, categories)."""
    counts: Array
    """The estimated number of training rows in each category."""
    new_share: float
    """About what share of further rows, if they were drawn like these, would have none of these categories."""

    @classmethod
    def sample(
        cls, shards: Shards, columns: tuple[str, ...], rows: int, expected: int, most: int
    ) -> "FrequentCategories":
        """Find the categories in a sample large enough to meet all but the rarest of the `expected` ones."""
        size = min(_MOST_SAMPLED_KEYS, max(_LEAST_SAMPLED_KEYS, 16 * min(expected, most)))
        keys = np.concatenate(shards.ask(SampleKeys(columns, size / rows)), axis=1)
        examples, codes = distinct_rows(combine_keys(list(keys)))
        counts = np.bincount(codes)
        order = np.argsort(-counts, kind="stable")[:most]
        counts = counts[order]
        new_share = 1 - int(counts[counts > 1].sum()) / keys.shape[1]
        return cls(columns, keys[:, examples[order]], counts * max(1.0, rows / size), new_share)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, some: slice | Array) -> "FrequentCategories":
        return replace(self, column_keys=self.column_keys[:, some], counts=self.counts[some])

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(combine_keys(list(np.ascontiguousarray(self.column_keys))))


@dataclass(frozen=True)
class CategoryTally:
    """The training rows of some categories, summed by fold."""

    folds: Folds
    contrast: Contrast | None
    counts: Array
    """Shape (categories, folds)."""
    sums: Sequence[FoldSums]
    """The sums of the gradients and hessians of each output."""
    parts: Array | None
    noise: Noise
    measure: str = EFFECT
    """What the gradients measure: the fit's own loss, or the sizes of the labels."""

    @classmethod
    def of(cls, request: TallyCategories, reply: Array, parts: Array | None, noise: Noise) -> "CategoryTally":
        gradient_scale, hessian_scale = request.scales
        firsts = range(1, reply.shape[2], 2)
        sums = [FoldSums(reply[..., x] / gradient_scale, reply[..., x + 1] / hessian_scale) for x in firsts]
        return cls(request.folds, request.contrast, reply[..., 0], sums, parts, noise)

    @property
    def _lag(self) -> Lag:
        return Lag.EARLIER if self.folds.ordered else Lag.OTHER_FOLDS

    @property
    def kind(self) -> str:
        return self.measure if self.contrast is None else self.contrast.name

    def effects(self, output: int) -> Effects:
        """Return one output's effects. Periods are centred, or a drift would pass for a category's effect."""
        sums = self.sums[output].centred() if self.folds.ordered else self.sums[output]
        return Effects(sums, self._lag, self.noise, self.parts)

    def later_effects(self, output: int) -> Effects:
        """Return the effects from earlier periods. One is skipped, so that a short burst does not seem to last."""
        return Effects(self.sums[output].centred(), Lag.EARLIER_WITH_GAP, self.noise, self.parts)

    def statistics(self, smoothings: Mapping[int, float], fold_sizes: Array) -> dict[str, Array]:
        """The features' values by their meanings, each as float32 of shape (categories, folds + 1)."""
        is_main_effect = self.parts is None and self.kind == EFFECT
        outputs = list(smoothings)[: MOST_EFFECTS if is_main_effect else _MOST_INTERACTION_EFFECTS]
        tables = {f"{self.kind} {x}": self.effects(x).steps(smoothings[x]) for x in sorted(outputs)}
        if is_main_effect and len(smoothings) > MOST_EFFECTS:
            tables[LIKELIEST] = self._likeliest_outputs()
        if is_main_effect:
            tables["count"] = self._other_rows(fold_sizes)
        return {meaning: table.astype(np.float32) for meaning, table in tables.items()}

    def _likeliest_outputs(self) -> Array:
        """Return the output that each category favours. Outputs count from 1, and 0 is for a new category."""
        outputs = np.argmin([seen_by_each(sums.gradients, self._lag) for sums in self.sums], axis=0)
        return np.where(seen_by_each(self.counts, self._lag) > 0, outputs + 1, 0)

    def _other_rows(self, fold_sizes: Array) -> Array:
        counts, folds = seen_by_each(self.counts, self._lag), self.folds.count
        if self.folds.ordered:  # An early period has seen few rows, so its counts are scaled up to all.
            (seen,) = seen_by_each(fold_sizes[None], self._lag)
            return np.asarray(counts * (seen[-1] / np.maximum(seen, 1)))
        # A training row does not count itself, as a new row would not.
        return np.asarray(counts[:, -1:] - (np.arange(folds + 1) < folds))


def bins_of(thresholds: Array, values: Array) -> Array:
    return (np.searchsorted(thresholds, values) + 1).astype(np.uint8)
