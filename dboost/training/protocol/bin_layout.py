"""Where each feature lies in a page and in a histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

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


class BinLayout:
    """Lists a fit's features: the columns in the natural order of their names, then any target statistics.

    Of two splits with the same gain, the one on the earlier feature wins.
    """

    def __init__(self, features: Sequence[BinnedFeature]) -> None:
        self.features = tuple(features)
        # A short row is fetched at once. Of a long one, each strip fetches just its own tile.
        self.tiles = 1 if len(features) <= 2 * STRIP else -(-len(features) // STRIP)
        self.width = -(-len(features) // self.tiles)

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

    def feature_bins(self, page: Array, feature: int) -> Array:
        tile, position = divmod(feature, self.width)
        return page[tile, :, position]

    def tile(self, cells: Array, page: Array) -> Array:
        """Copy bins of shape (rows, features) into a page."""
        full, rest = divmod(len(self), self.width)
        # NumPy copies a row of a tile several times faster as one opaque value than as single bytes.
        opaque = np.dtype((np.void, self.width))
        page[:full].view(opaque)[:, :, 0] = cells[:, : full * self.width].view(opaque).T
        page[full:, :, :rest], page[full:, :, rest:] = cells[:, full * self.width :], 0
        return page

    def untile(self, page: Array, cells: Array) -> Array:
        for tile, start in zip(page, range(0, len(self), self.width), strict=True):
            cells[:, start : start + self.width] = tile[:, : len(self) - start]
        return cells

    @cached_property
    def offsets(self) -> Array:
        """Feature f has the cells of a histogram from ``offsets[f]`` to ``offsets[f + 1]``."""
        return np.cumsum([0, *(len(feature.thresholds) + 2 for feature in self.features)])

    @property
    def histogram_shape(self) -> tuple[int, int]:
        return int(self.offsets[-1]), 3

    @property
    def histogram_bytes(self) -> int:
        return int(self.offsets[-1]) * 3 * 8

    @cached_property
    def zero_bins(self) -> Array:
        return np.array([1 + np.searchsorted(feature.thresholds, 0.0) for feature in self.features])

    @cached_property
    def upper_edges(self) -> Array:
        """For each cell of a histogram, the highest feature value that falls in its bin."""
        return np.concatenate([part for x in self.features for part in ([0.0], x.thresholds, [LARGEST])])
