"""Sums that do not depend on order."""

import math

import numpy as np
import pytest

from dboost.learning.merging import ExactSum


@pytest.mark.parametrize("seed", range(4))
def test_any_order_and_cutting_give_the_same_sum(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=150_000) * 10 ** random.uniform(-30, 30, 150_000)
    parts = np.split(random.permutation(values), np.sort(random.integers(0, len(values), 9)))
    whole = ExactSum.of(values)
    assert sum(map(ExactSum.of, parts), ExactSum()) == whole
    assert abs(float(whole) - math.fsum(values)) <= 2**-46 * np.abs(values).sum()


def test_small_terms_survive_large_ones_that_cancel():
    assert float(ExactSum.of(np.array([1e100, 3.0, -1e100, 0.25]))) == 3.25


def test_many_of_the_largest_mantissa_do_not_overflow():
    assert float(ExactSum.of(np.full(300_000, np.nextafter(2, 0)))) == pytest.approx(600_000, rel=1e-13)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_the_sum_unless_its_weight_is_zero(odd):
    values = np.array([1.5, odd])
    assert math.isnan(float(ExactSum.of(values) + ExactSum.of(np.ones(1))))
    assert float(ExactSum.of(values, np.array([2.0, 0.0]))) == 3.0
