"""Where each feature lies in a page and in a histogram."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dboost.kernels.bundles import DIGIT, Bundles, read_bins, write_codes
from dboost.kernels.jit import Array
from dboost.kernels.prediction import LARGEST
from dboost.kernels.strips import STRIP
from dboost.model.encodings import Categories, Encoding
from dboost.model.vocabulary import Vocabulary

SMALL_CATEGORIES = 16
"""A column of more categories also gets target statistics, and its own splits must beat chance."""


@dataclass(frozen=True, eq=False)
class BinnedFeature:
    encoding: Encoding
    thresholds: Array


def _bundle_features(bins: Sequence[int]) -> list[list[int]]:
    """List each bundle's features from the lowest digit up. The largest that is left takes in the smallest."""
    left, bundles = deque(sorted(range(len(bins)), key=lambda feature: -bins[feature])), []
    while left:
        members = [left.popleft()]
        codes = bins[members[0]]
        while left and codes * bins[left[-1]] <= 256:
            members.append(left.pop())
            codes *= bins[members[-1]]
        bundles.append(members)
    return sorted(bundles)


class BinLayout:
    """Lists a fit's features: the columns in the natural order of their names, then any added features.

    Those are target statistics, and then parts of dates. Of two splits with the same gain, the one on the earlier
    feature wins.
    """

    def __init__(self, features: Sequence[BinnedFeature]) -> None:
        self.features = tuple(features)
        self._members = _bundle_features([len(feature.thresholds) + 2 for feature in features])
        # A short row is fetched at once. Of a long one, each strip fetches just its own tile.
        self.tiles = 1 if len(self._members) <= 2 * STRIP else -(-len(self._members) // STRIP)
        self.width = -(-len(self._members) // self.tiles)
        self.shares_bytes = len(self._members) < len(features)

    def __len__(self) -> int:
        return len(self.features)

    def __reduce__(self) -> tuple[type, tuple[Sequence[BinnedFeature]]]:
        return BinLayout, (self.features,)

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        return tuple(feature.encoding for feature in self.features)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for encoding in self.encodings for column in encoding.columns))

    @cached_property
    def categorical(self) -> Array:
        return np.array([encoding.categorical for encoding in self.encodings])

    @cached_property
    def categories(self) -> dict[str, tuple[int, Vocabulary]]:
        """The feature and vocabulary of each category column that has bins."""
        return {
            encoding.columns[0]: (index, encoding.vocabulary)
            for index, encoding in enumerate(self.encodings)
            if isinstance(encoding, Categories)
        }

    @cached_property
    def large_categories(self) -> Array:
        return self.categorical & (np.diff(self.offsets) > SMALL_CATEGORIES + 1)

    @cached_property
    def has_large_categories(self) -> bool:
        return bool(self.large_categories.any())

    @cached_property
    def bundles(self) -> Bundles:
        starts, digits = self.offsets.tolist(), {}
        highest = np.full(self.tiles * self.width, -1)
        for bundle, members in enumerate(self._members):
            step, lower = 1, -1
            for feature in members:
                bins = starts[feature + 1] - starts[feature]
                digits[feature] = bundle, step, bins, starts[feature], lower
                step, lower = step * bins, feature
            highest[bundle] = lower
        return Bundles(np.array([digits[feature] for feature in range(len(self))], DIGIT), highest)

    def feature_bins(self, page: Array, feature: int) -> Array:
        bundle, step, bins, *_ = self.bundles.digits[feature].tolist()
        codes = page[bundle // self.width, :, bundle % self.width]
        is_alone = len(self._members[bundle]) == 1
        return codes if is_alone else (np.arange(256) // step % bins).astype(np.uint8).take(codes)

    def tile(self, cells: Array, page: Array) -> Array:
        """Copy bins of shape (rows, features) into a page. Each row's bins must lie side by side."""
        write_codes(cells, self.bundles.digits, page)
        return page

    def untile(self, page: Array, cells: Array) -> Array:
        read_bins(np.ascontiguousarray(page), self.bundles.digits, cells)
        return cells

    @cached_property
    def offsets(self) -> Array:
        """Feature f has the cells of a histogram from ``offsets[f]`` to ``offsets[f + 1]``."""
        return np.cumsum([0, *(len(feature.thresholds) + 2 for feature in self.features)])

    @cached_property
    def histogram_shape(self) -> tuple[int, int]:
        return int(self.offsets[-1]), 3

    @property
    def histogram_bytes(self) -> int:
        return int(self.offsets[-1]) * 3 * 8

    @cached_property
    def feature_of_cell(self) -> Array:
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def zero_bins(self) -> Array:
        return np.array([1 + np.searchsorted(feature.thresholds, 0.0) for feature in self.features])

    @cached_property
    def upper_edges(self) -> Array:
        """For each cell of a histogram, the highest feature value that falls in its bin."""
        return np.concatenate([part for x in self.features for part in ([0.0], x.thresholds, [LARGEST])])
