"""The choice of a round's precision."""

import pytest

from dboost.learning.quantisation import AdaptiveQuantiser, Noise


@pytest.mark.parametrize(
    ("largest", "mean_square", "hessian", "damping", "is_coarse"),
    [
        pytest.param((5.0, 1.0), 1.0, 1.0, 1.0, True, id="normal residuals"),
        pytest.param((1e3, 1.0), 1.0, 1.0, 1.0, False, id="an outlier that was not measured"),
        pytest.param((2.0**20, 1.0), 1 + 2.0**40 / 2**14, 1.0, 1.0, False, id="an outlier that was"),
        pytest.param((5.0, 1e3), 1.0, 1.0, 1e3, False, id="one heavy weight"),
        pytest.param((5.0, 1.0), 1.0, 1.0, 0.0, False, id="no penalties"),
        pytest.param((5e-30, 1.0), 1e-60, 1.0, 1.0, False, id="a scale beyond float32"),
    ],
)
def test_gradients_are_rounded_only_where_that_is_harmless(largest, mean_square, hessian, damping, is_coarse):
    noise = Noise(hessian, mean_square / hessian, 2**14)
    assert AdaptiveQuantiser(damping=damping).precision(largest, noise, 10**6).is_coarse == is_coarse
