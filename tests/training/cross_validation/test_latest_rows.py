"""With `time`, a share of the rows is the latest ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import dboost

QUICK = {"target": "y", "features": ["a"], "time": "at", "valid": 0.2, "n_estimators": 2}


def timed(times, **others):
    a, y = np.random.default_rng(0).normal(size=(2, len(times)))
    return pd.DataFrame({"at": times, "a": a, "y": y, **others}).sample(frac=1, random_state=0)


def assert_split(model, learnt, scored):
    assert model.ensemble.base_score[0] == pytest.approx(learnt.y.mean())
    expected = root_mean_squared_error(scored.y, model.predict(scored))
    assert model.history["valid"]["rmse"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("sizes", "first_held"), [([1] * 500, 400), ([100] * 5, 4), ([300, 200], 1), ([390, 105, 5], 1)]
)
def test_the_cut_is_the_nearest_one_between_two_times(sizes, first_held):
    frame = timed(np.repeat(np.arange(len(sizes)), sizes))
    late = frame["at"] >= first_held
    assert_split(dboost.train(frame, **QUICK), frame[~late], frame[late])


def test_prepared_data_and_estimators_take_dates():
    frame = timed(pd.date_range("2025-01-01", periods=500))
    estimator = dboost.DBoostRegressor(time=0, valid=0.2, n_estimators=2).fit(frame[["at", "a"]], frame.y)
    with dboost.prepare(frame, "y", time="at") as data:
        for model in (estimator.model_, dboost.train(data, valid=0.2, n_estimators=2)):
            assert_split(model, frame[frame.index < 400], frame[frame.index >= 400])


def test_one_time_has_no_latest_rows():
    with pytest.raises(dboost.DataError, match="same time"):
        dboost.train(timed(np.zeros(100)), **QUICK)


def test_a_group_across_the_cut_is_not_scored(two_workers):
    frame = timed(np.arange(5000), visit=np.arange(5000) // 30)
    model = dboost.train(frame, **QUICK, group="visit", client=two_workers)
    assert_split(model, frame[frame["at"] < 4000], frame[frame["at"] >= 4020])


def test_groups_that_last_throughout_are_cut_by_time(caplog):
    frame = timed(np.arange(500), customer=np.arange(500) % 10)
    model = dboost.train(frame, **QUICK, group="customer")
    assert_split(model, frame[frame["at"] < 400], frame[frame["at"] >= 400])
    assert "groups that training has seen" in caplog.text


def test_a_query_goes_whole_by_its_time():
    frame = timed(np.arange(500) // 10, q=np.arange(500) // 10).assign(y=lambda x: (x.y > 0) * 1)
    model = dboost.train(frame, **QUICK, group="q", objective="lambdarank")
    expected = dboost.evaluate(model, frame[frame.q >= 40])["ndcg@10"]
    assert model.history["valid"]["ndcg@10"][-1] == pytest.approx(expected)
