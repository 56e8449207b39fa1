"""The likelihood of censored times against SciPy, and the concordance against a count of all pairs."""

from functools import reduce

import numpy as np
import pytest
from scipy import optimize, stats

from dboost.learning.merging import merge
from dboost.learning.metrics import concordance
from dboost.learning.metrics.base import MetricContext
from dboost.learning.objectives.aft import FailureTime
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.learning.survival_scale import fit_scale

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


def draw(rows, noise=stats.norm, scale=0.7):
    random = np.random.default_rng(0)
    scores, ends = random.normal(5, 1, rows), np.minimum(random.exponential(500, rows), 730)
    times = np.exp(scores + scale * (noise.rvs(size=rows, random_state=random) - noise.median()))
    return Rows(np.stack([np.minimum(times, ends), times <= ends]), scores[None], np.ones(rows))


def scipy_losses(noise, rows, scale, shift=0.0):
    z = (np.log(rows.labels) - rows.scores[0] - shift) / scale + noise.median()
    return -np.where(rows.targets[1], noise.logpdf(z) - np.log(scale * rows.labels), noise.logsf(z))


@pytest.mark.parametrize("name", NOISES)
def test_the_loss_and_its_derivatives_match_scipy(name):
    rows, step = draw(2000, NOISES[name]), 1e-4
    losses, (gradients,), (hessians,) = FailureTime(name, 0.7, 1.0).derivatives(rows, Scratch())
    below, here, above = (scipy_losses(NOISES[name], rows, 0.7, x) for x in (-step, 0, step))
    np.testing.assert_allclose(losses, here, atol=1e-10)
    np.testing.assert_allclose(gradients, 0.49 * (above - below) / (2 * step), atol=1e-6)
    curvatures = 0.49 * (above - 2 * here + below) / step**2
    is_exact = (name == "normal") | (np.abs(np.log(rows.labels) - rows.scores[0]) < 0.2)
    np.testing.assert_allclose(
        hessians[is_exact], curvatures[is_exact], atol=0.02 if name != "normal" else 1e-5
    )
    assert (hessians > curvatures - 1e-5).all()


@pytest.mark.parametrize("name", NOISES)
def test_far_tails_stay_finite(name):
    scores = np.tile(np.outer([-1, 1], np.logspace(0, 9, 50)).ravel(), 2)
    rows = Rows(np.stack([np.ones(200), np.repeat([0.0, 1.0], 100)]), scores[None], np.ones(200))
    losses, gradients, hessians = FailureTime(name, 1.0, 1.0).derivatives(rows, Scratch())
    assert np.isfinite([losses, gradients[0]]).all() and ((hessians > 0) & (hessians < 200)).all()
    if name == "normal":
        np.testing.assert_allclose(losses, scipy_losses(stats.norm, rows, 1.0), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("name", NOISES)
@pytest.mark.parametrize("scale", [0.05, 3.0])
def test_the_fitted_scale_is_the_likeliest(name, scale):
    rows = draw(4000, NOISES[name], scale)
    best = optimize.minimize(
        lambda x: scipy_losses(NOISES[name], rows, np.exp(x[0]), x[1]).mean(), [np.log(scale), 0]
    )
    objective = FailureTime(name, fit_scale(FailureTime(name, 1.0, 1.0), rows).scale, 1.0)
    assert fit_scale(objective, rows).scale == pytest.approx(np.exp(best.x[0]), rel=0.01)


def count_pairs(rows):
    (times, events), (scores,), weights = rows.targets, rows.scores, rows.weights
    concordant = comparable = 0.0
    for row in np.flatnonzero(events):
        pairs = weights[row] * weights * ((times > times[row]) | ((times == times[row]) & (events == 0)))
        concordant += pairs @ (np.sign(scores - scores[row]) + 1) / 2
        comparable += pairs.sum()
    return concordant / comparable


def merged(rows, parts, seed):
    metric = concordance.Concordance("concordance", MetricContext(None, 0.0, 2.0**30, None))
    order = np.random.default_rng(seed).permutation(len(rows))
    return metric.finish(reduce(merge, [metric.partial(rows.take(x)) for x in np.array_split(order, parts)]))


def test_the_concordance_is_exact_with_ties_and_weights():
    rows = draw(1500)
    weights = np.random.default_rng(1).integers(0, 4, 1500) * 1.0
    tied = Rows(np.stack([rows.labels // 30, rows.targets[1]]), rows.scores.round(1), weights)
    for own in (rows, tied):
        assert merged(own, 1, 0) == merged(own, 7, 1) == pytest.approx(count_pairs(own), abs=1e-12)


@pytest.mark.parametrize(("scale", "days"), [(0.7, False), (0.7, True), (0.1, False), (3.0, False)])
def test_a_coarse_concordance_is_close_and_merges_in_any_order(scale, days, monkeypatch):
    rows = draw(6000, scale=scale)
    rows.targets[0] = np.ceil(rows.labels) if days else rows.labels
    exact = merged(rows, 1, 0)
    monkeypatch.setattr(concordance, "_MOST_EXACT_CELLS", 1000)
    assert merged(rows, 2, 0) == merged(rows, 9, 1) == pytest.approx(exact, abs=0.001)
    assert merged(rows, 2, 0) != exact


def test_no_comparable_pair_has_no_concordance():
    assert np.isnan(merged(Rows(np.array([[1.0, 2.0], [0.0, 1.0]]), np.zeros((1, 2)), np.ones(2)), 1, 0))
