"""Each objective against finite differences and scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

import dboost
from dboost.learning.objectives import OBJECTIVES, make_objective
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from dboost.params import TreeParams
from tests.settings import PLAIN
from tests.tables import table_of

SHAPE = {"quantile": 0.8, "huber_delta": 0.7, "tweedie_power": 1.3}

# The derivatives over those of the reported loss. None stands for a hessian that is 1 on purpose.
FACTORS = {
    **dict.fromkeys(["squared_error", "poisson", "gamma", "tweedie"], (0.5, 0.5)),
    **dict.fromkeys(["absolute_error", "huber", "quantile"], (1, None)),
    **dict.fromkeys(["binary", "exponential"], (1, 1)),
    "multiclass": (1, 2),
}


def huber(labels, values, sample_weight):
    size, delta = np.abs(labels - values), SHAPE["huber_delta"]
    return np.average(np.where(size < delta, size**2 / 2, delta * (size - delta / 2)), weights=sample_weight)


def exponential(labels, chances, sample_weight):
    own = chances[np.arange(len(labels)), labels]
    return np.average(np.sqrt((1 - own) / own), weights=sample_weight)


LOSSES = {
    "squared_error": metrics.root_mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": huber,
    "quantile": lambda *both, **more: metrics.mean_pinball_loss(*both, alpha=SHAPE["quantile"], **more),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": lambda *both, **more: metrics.mean_tweedie_deviance(
        *both, power=SHAPE["tweedie_power"], **more
    ),
    "binary": metrics.log_loss,
    "multiclass": metrics.log_loss,
    "exponential": exponential,
}


def labels_for(name, signal, random):
    noisy = signal + random.normal(size=len(signal))
    if name in ("binary", "exponential", "multiclass"):
        return np.digitize(noisy, [0, 1] if name == "multiclass" else [0.5])
    if name in ("poisson", "tweedie"):
        return random.poisson(np.exp(signal))
    return np.exp(noisy / 2) if name == "gamma" else noisy


def problem(name):
    random = np.random.default_rng(0)
    features, offsets = random.normal(size=(2000, 2)), random.normal(0, 0.5, 2000)
    labels = labels_for(name, features[:, 0] + offsets, random)
    return table_of(features, y=labels, w=random.uniform(0.2, 3, 2000), o=offsets)


def test_no_objective_goes_unchecked():
    assert (
        set(FACTORS) == set(LOSSES) == set(OBJECTIVES) - {"lambdarank", "aft"}
    )  # Those have files of their own.


@pytest.mark.parametrize("name", FACTORS)
def test_derivatives_match_finite_differences(name):
    random, step = np.random.default_rng(0), 1e-4
    objective = make_objective(TreeParams(objective=name, **SHAPE), 3)
    labels, scores = (
        labels_for(name, np.zeros(200), random) * 1.0,
        random.normal(size=(objective.outputs, 200)),
    )

    def at(shift):
        return objective.derivatives(Rows(labels[None], scores + shift, np.ones(200)), Scratch())

    here, (first, second) = at(0.0), FACTORS[name]
    for output, shift in enumerate(step * np.eye(objective.outputs)[..., None]):
        above, below = at(shift).losses, at(-shift).losses
        np.testing.assert_allclose(here.gradients[output], first * (above - below) / (2 * step), atol=1e-6)
        curvature = (above - 2 * here.losses + below) / step**2
        np.testing.assert_allclose(here.hessians[output], second * curvature if second else 1, atol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_weighted_losses_with_offsets_match_scikit_learn(name):
    table = problem(name)
    model = dboost.train(table, "y", weight="w", offset="o", objective=name, valid=table, **SHAPE, **PLAIN)
    predicted = model.predict(table) if model.classes is None else model.predict_proba(table)
    expected = LOSSES[name](table["y"].to_numpy(), predicted, sample_weight=table["w"].to_numpy())
    ((metric, losses),) = model.history["train"].items()
    found = [losses[-1], model.history["valid"][metric][-1], dboost.evaluate(model, table)[metric]]
    np.testing.assert_allclose(found, expected, rtol=1e-7)
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("name", sorted(set(LOSSES) - {"huber"}))
def test_no_constant_beats_the_base_score(name):
    table, objective = problem(name), make_objective(TreeParams(objective=name, **SHAPE), 3)
    offset = None if objective.classifies else "o"
    model = dboost.train(table, "y", weight="w", offset=offset, objective=name, **SHAPE, **PLAIN)
    labels, weights, offsets = (table[column].to_numpy() * 1.0 for column in "ywo")
    scores = model.ensemble.base_score[:, None] + offsets * bool(offset)

    def loss(shift):
        return weights @ objective.losses(Rows(labels[None], scores + shift, weights))

    for shift in 1e-4 * np.eye(objective.outputs)[..., None]:
        assert loss(0.0) < min(loss(shift), loss(-shift))
