"""Choosing thresholds from a sample."""

import numpy as np
import pytest

from dboost.learning.binning import choose_thresholds, thresholds_by_count

NONE_MISSED = np.empty(0)


@pytest.mark.parametrize(
    "values",
    [[1, 2, 5], [1, np.nextafter(1, 2), 1 + 2**-51], [-np.inf, -1e308, 0, 5e-324, 1e308, np.inf], [7]],
    ids=["plain", "adjacent floats", "extremes", "constant"],
)
def test_few_values_get_a_bin_each(values):
    thresholds = choose_thresholds(np.array([*values, np.nan, *values]), None, NONE_MISSED, 255)
    assert np.isfinite(thresholds).all()
    assert np.searchsorted(thresholds, values).tolist() == list(range(len(values)))


def test_a_rare_value_that_the_sample_missed_gets_a_bin():
    thresholds = choose_thresholds(np.array([0.0, 2.0] * 50), None, np.arange(3.0), 255)
    assert np.searchsorted(thresholds, [0, 1, 2]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("bins", [2, 31, 255])
def test_bins_hold_equal_weight(bins, weighted):
    sample = np.random.default_rng(bins).lognormal(0, 3, 50_000)
    weights = np.where(sample > 1, 5.0, 1.0) if weighted else None
    masses = np.bincount(
        np.searchsorted(choose_thresholds(sample, weights, NONE_MISSED, bins), sample), weights
    )
    assert len(masses) == bins
    np.testing.assert_allclose(masses, masses.mean(), rtol=0.02)


def test_a_very_common_value_leaves_the_other_bins_to_the_rest():
    sample = np.concatenate([np.zeros(90_000), np.random.default_rng(0).uniform(1, 2, 10_000)])
    counts = np.bincount(np.searchsorted(choose_thresholds(sample, None, NONE_MISSED, 51), sample))
    assert counts[0] == 90_000
    np.testing.assert_allclose(counts[1:], 200, atol=2)


@pytest.mark.parametrize("zeros", [0, 1, 900])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counting_a_block_agrees_with_weighing_each_column(zeros, dtype):
    random = np.random.default_rng(0)
    pools = [random.normal(size=2000), -random.random(30), [np.nan], [np.nan, -np.inf, -0.0, 3.0, np.inf]]
    samples = np.array([random.choice(pool, 1000) for pool in pools], dtype)
    distinct = np.array([[0.0, 5.0], [np.nan, -7.0], [np.nan, np.nan], [3.0, np.nan]])
    bins, whole = np.array([255, 8, 4, 255]), np.pad(samples, ((0, 0), (0, zeros))).astype(np.float64)
    found = thresholds_by_count(samples, zeros, distinct, bins).by_column()
    for thresholds, sample, more, count in zip(found, whole, distinct, bins, strict=True):
        expected = choose_thresholds(sample, np.ones(len(sample)), more, count)
        np.testing.assert_array_equal(thresholds, expected)
