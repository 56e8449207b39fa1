"""A split's threshold is drawn from those that noise cannot tell from the best."""

import numpy as np
import pytest

import dboost
from tests.disturbing import text_of
from tests.released.calls import DATA, STORED
from tests.settings import ONE_STUMP
from tests.tables import features_and, table_of

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 30, (400, 1)) * 1.0
Y = X[:, 0] / 20 + RANDOM.normal(size=400)
ERRORS = Y - Y.mean()
GAINS = np.array(
    [sum(ERRORS[x].sum() ** 2 / x.sum() for x in (X[:, 0] <= cut, X[:, 0] > cut)) for cut in range(29)]
)


@pytest.mark.parametrize(
    ("tolerance", "least_gain", "unit"),
    [(0, 0, 1), (8, 0, 1), (8, 0, 1e-9), (1000, 0, 1), (1000, 0.8 * GAINS.max(), 1)],
)
def test_just_the_thresholds_near_the_best_are_drawn_and_keep_their_own_gains(tolerance, least_gain, unit):
    settings = ONE_STUMP | {"threshold_tolerance": tolerance, "min_split_gain": least_gain}
    with dboost.prepare(table_of(X, y=Y * unit), "y") as data:
        roots = [
            dboost.train(data, **settings | {"random_state": seed}).ensemble.trees[0].nodes[0]
            for seed in range(25)
        ]
    cuts = [int(root["threshold"]) for root in roots]
    bar = max(GAINS.max() - tolerance * ERRORS.var(), GAINS.max() / 2, least_gain)
    allowed = set(np.flatnonzero(bar <= GAINS))
    assert set(cuts) <= allowed and len(set(cuts)) > len(allowed) / 2
    np.testing.assert_allclose([root["gain"] for root in roots], GAINS[cuts] * unit**2, rtol=1e-5)


def test_a_smooth_function_is_learnt_better_than_with_the_best_thresholds():
    features = np.random.default_rng(1).normal(size=(6000, 3))
    truth = np.sin(features).sum(axis=1)
    train = table_of(features[:1000], y=truth[:1000] + np.random.default_rng(2).normal(size=1000) / 2)
    drawn, best = (
        dboost.evaluate(dboost.train(train, "y", **x), table_of(features, y=truth)[1000:])["rmse"]
        for x in ({}, {"threshold_tolerance": 0})
    )
    assert drawn < 0.99 * best


def test_a_split_on_being_missing_leaves_the_highest_values_with_the_others():
    features = np.where(np.arange(400)[:, None] % 4, X, np.nan)
    model = dboost.train(
        table_of(features, y=np.isnan(features[:, 0]) * 1.0), "y", **ONE_STUMP, threshold_tolerance=1000
    )
    np.testing.assert_allclose(
        model.predict(table_of(np.array([[0], [29], [99], [np.nan]]))), [0, 0, 0, 1], atol=1e-6
    )


def test_one_model_on_a_cluster(table, two_workers):
    settings = features_and("flag") | {"n_estimators": 3, "weight": "weight", "threshold_tolerance": 20}
    expected = text_of(dboost.train(table, **settings, n_threads=1))
    assert text_of(dboost.train(table, **settings, client=two_workers)) == expected


@pytest.mark.parametrize(
    ("rows", "given", "expected"),
    [
        (1000, {}, (6, True)),
        (1000, {"threshold_tolerance": 0, "vector_leaves": False}, (0, False)),
        (1000, {"subsample": 1}, (0, False)),
        (1000, {"boosting": "forest", "subsample": 0.5}, (0, False)),
        (200, {}, (0, False)),
        (2**18, {"subsample": 0.5}, (0, False)),
    ],
)
def test_only_small_sampled_fits_draw_thresholds_and_have_vector_leaves(rows, given, expected):
    table = table_of(np.arange(rows)[:, None] % 7.0, y=np.arange(rows) % 3)
    found = dboost.train(table, "y", objective="multiclass", n_estimators=1, **given).parameters
    assert (found["threshold_tolerance"], found["vector_leaves"]) == expected


def test_a_model_of_the_first_release_goes_on_as_it_began():
    found = dboost.train(STORED / DATA, init_model=STORED / "models/softmax.json", n_estimators=1).parameters
    assert (found["subsample"], found["threshold_tolerance"], found["vector_leaves"]) == (0.8, 0, False)
