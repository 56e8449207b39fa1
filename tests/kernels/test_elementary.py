"""Our `exp` and `log` against NumPy's."""

import numpy as np

from dboost.kernels.elementary import exp_each, log_each


def test_exp_is_accurate_over_its_whole_range():
    random = np.random.default_rng(0)
    values = np.concatenate([random.uniform(-700, 700, 50_000), random.normal(0, 1e-3, 1000), [-700, 0, 700]])
    np.testing.assert_allclose(exp_each(values), np.exp(values), rtol=1.5e-15)


def test_exp_neither_overflows_nor_reaches_zero():
    results = exp_each(np.array([-np.inf, -1e5, 1e5, np.inf]))
    np.testing.assert_allclose(results, np.exp([-700, -700, 700, 700]), rtol=1.5e-15)


def test_log_is_accurate_over_its_whole_range_and_near_one():
    random = np.random.default_rng(0)
    values = np.concatenate([10 ** random.uniform(-300, 300, 50_000), random.normal(1, 1e-6, 1000), [1, 2]])
    np.testing.assert_allclose(log_each(values), np.log(values), rtol=1e-14)


def test_the_vector_body_and_the_scalar_tail_round_alike():
    values = np.random.default_rng(0).uniform(0.01, 30, 500)
    for function in (exp_each, log_each):
        assert function(values).tolist() == [function(np.array([value]))[0] for value in values]
