import statistics

import numpy as np
import pytest

from dboost.learning.merging import merge
from dboost.learning.moments import Moments


@pytest.mark.parametrize(("mean", "spread"), [(0, 1e-100), (-3, 1e100), (1e6, 1e-4), (-1.7e18, 1e8)])
def test_the_moments_are_exact_however_the_rows_are_cut(mean, spread):
    values = np.random.default_rng(0).normal(mean, spread, 500)
    whole = Moments.of(values)
    assert whole == merge(Moments.of(values[170:]), Moments.of(values[:170]))
    assert whole.mean == statistics.mean(values.tolist())
    assert whole.deviation == pytest.approx(statistics.pstdev(values.tolist()), rel=1e-6, abs=0)


@pytest.mark.parametrize("value", [0.0, 0.1, -1e20 / 3])
def test_a_constant_has_no_deviation(value):
    moments = Moments.of(np.full(77, value))
    assert (moments.mean, moments.deviation) == (value, 0)
