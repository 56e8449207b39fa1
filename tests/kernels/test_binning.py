"""The binning kernel against a binary search."""

import numpy as np
import pytest

from dboost.kernels.binning import MISSING_BIN, bin_values


@pytest.mark.parametrize("count", [0, 1, 100, 254])
def test_bins_match_searchsorted(count):
    random = np.random.default_rng(count)
    thresholds = np.sort(random.normal(size=count))
    edges = [thresholds, np.nextafter(thresholds, np.inf), [np.nan, np.inf, -np.inf]]
    values = np.concatenate([random.normal(size=500), *edges])
    expected = np.zeros((len(values), 3), np.uint8)
    tile = expected.copy()
    bin_values(values, np.append(thresholds, np.full(256 - count, np.inf)), tile, 1)
    expected[:, 1] = np.where(np.isnan(values), MISSING_BIN, 1 + np.searchsorted(thresholds, values))
    np.testing.assert_array_equal(tile, expected)
