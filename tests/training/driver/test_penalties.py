"""Default penalties follow the scale of the data."""

import numpy as np
import pandas as pd
import pytest

import dboost
from tests.disturbing import text_of

QUICK = {"target": "y", "features": ["a", "kind"], "n_estimators": 10, "learning_rate": 0.5, "max_depth": 3}


@pytest.fixture(scope="module")
def frame():
    random = np.random.default_rng(0)
    a, kind = random.normal(size=600), random.integers(6, size=600)
    y = np.exp(a / 2 + kind % 2 - 0.5) * random.gamma(8, 1 / 8, 600)
    return pd.DataFrame({"a": a, "kind": kind.astype(str), "y": y, "w": random.integers(4, size=600)})


class Scaled(dboost.Objective):
    name = "scaled"

    def __init__(self, factor):
        self.factor = factor

    def differentiate(self, rows, out):
        error = rows.scores[0] - rows.labels
        out.losses[:], out.gradients[0], out.hessians[0] = error**2, self.factor * error, self.factor


@pytest.mark.parametrize(
    ("classifies", "small", "ordinary"),
    [
        (False, {"weight": "tiny"}, {}),
        (False, {"weight": "tiny", "valid": 0.2}, {"valid": 0.2}),
        (False, {"objective": Scaled(2**-12)}, {"objective": Scaled(1.0)}),
        (True, {"weight": "tiny"}, {}),
        (True, {"class_weight": {False: 2**-12, True: 2**-12}}, {}),
    ],
)
def test_a_common_factor_leaves_the_model_alone(classifies, small, ordinary, frame):
    data = frame.assign(tiny=2**-12, y=frame.y > 1 if classifies else frame.y)
    model, expected = (dboost.train(data, **QUICK, **keywords) for keywords in (small, ordinary))
    np.testing.assert_allclose(model.predict_raw(data), expected.predict_raw(data), atol=1e-5)
    assert model.parameters["reg_lambda"] == pytest.approx(5 * 2**-12)
    assert model.parameters["min_child_weight"] == pytest.approx(0.1 * 2**-12)


@pytest.mark.parametrize(
    ("objective", "units"), [("poisson", (1e-3, 1e-9)), ("tweedie", (1e-4, 1e-9)), ("tweedie", (1e4, 1e9))]
)
def test_the_unit_of_the_target_does_not_matter(objective, units, frame):
    one, other = (
        dboost.train(frame.assign(y=frame.y * x, o=-9.0), **QUICK, objective=objective, offset="o").predict(
            frame.assign(o=-9.0)
        )
        / x
        for x in units
    )
    np.testing.assert_allclose(one, other, rtol=1e-4)
    assert np.corrcoef(one, frame.y)[0, 1] > 0.8


def test_rare_counts_and_given_values_keep_their_penalties(frame):
    rare = dboost.train(frame.assign(y=(frame.y > 4) * 1), **QUICK, objective="poisson")
    given = dboost.train(frame.assign(w=1e-3), **QUICK, weight="w", reg_lambda=5)
    assert rare.parameters["reg_lambda"] == given.parameters["reg_lambda"] == 5
    assert given.parameters["min_child_weight"] == pytest.approx(1e-4)


def test_whole_weights_are_repeated_rows_at_any_scale(frame):
    data = frame.assign(y=frame.y / 1000, a=frame.a.round(1))
    settings = QUICK | {"objective": "poisson", "subsample": 1, "min_samples_leaf": 1}
    weighted = dboost.train(data, **settings, weight="w")
    repeated = dboost.train(data.loc[data.index.repeat(data.w)], **settings)
    np.testing.assert_allclose(weighted.predict(data), repeated.predict(data), rtol=1e-5)


def test_a_cluster_measures_the_same_scale(frame, two_workers):
    data, settings = frame.assign(w=frame.w / 1e4), QUICK | {"objective": "tweedie", "weight": "w"}
    assert text_of(dboost.train(data, **settings, client=two_workers)) == text_of(
        dboost.train(data, **settings)
    )


def test_each_fold_resumes_with_its_own_scale(frame, tmp_path):
    settings = QUICK | {"weight": "w", "folds": 2, "checkpoint": tmp_path}
    first, again = (dboost.cv(frame.assign(w=frame.y / 1e4), **settings).models for _ in range(2))
    assert list(map(text_of, first)) == list(map(text_of, again))
    assert first[0].parameters["reg_lambda"] != first[1].parameters["reg_lambda"]
