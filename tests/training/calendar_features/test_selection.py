"""Which parts of a date a fit keeps."""

import numpy as np
import pandas as pd
import pytest

import dboost
from dboost.training.reducer import booster


def rows_over(days, rows=3000):
    """Random minutes of so many days, or with `rows=None` one row for each day."""
    random = np.random.default_rng(0)
    minutes = np.arange(days) * 1440 if rows is None else random.integers(0, days * 1440, rows)
    at = pd.Timestamp("2021-02-10") + pd.to_timedelta(minutes, "min")
    x, noise = random.normal(size=(2, len(at)))
    features = pd.DataFrame({"at": at, "x": x, "station": random.choice(list("abcd"), len(at))})
    return features, features.assign(
        noise=noise,
        day=minutes / 1440,
        shock=random.normal(size=days)[minutes // 1440],
        weekend=(at.day_of_week > 4) * 1.0,
        morning=(at.hour < 12) * 1.0,
        season=np.sin(at.day_of_year / 58.1),
    )


@pytest.fixture
def kept(monkeypatch):
    """Fit a table, and return the parts that the trees were offered, whether or not they split on them."""
    layouts, add = [], booster.add_calendar_features
    monkeypatch.setattr(booster, "add_calendar_features", lambda *x: layouts.append(add(*x)) or layouts[-1])

    def fit(frame, **keywords):
        layouts.clear()
        dboost.train(frame, "y", n_estimators=1, **keywords)
        return {x.part for layout in layouts for x in layout.encodings if hasattr(x, "part")}

    return fit


CASES = {
    "days that differ by chance": (700, 3000, lambda t: t.noise + 3 * t.shock, set()),
    "a trend over years": (1100, 3000, lambda t: t.noise + t.day, set()),
    "a trend without noise": (1100, None, lambda t: t.day, set()),
    "a curved trend in under two years": (600, 3000, lambda t: t.noise + np.exp(t.day / 100), set()),
    "one year's seasons": (400, 3000, lambda t: t.noise + 3 * t.season, set()),
    "two years' seasons": (730, None, lambda t: t.noise + 2 * t.season + t.day / 100, {"day of year"}),
    "seasons without noise": (1100, None, lambda t: t.season, {"day of year"}),
    "a weekend under a trend": (1100, None, lambda t: t.noise + t.day + t.weekend / 2, {"weekday"}),
    "a weekend under a column": (400, 3000, lambda t: t.noise + 20 * t.x + t.weekend / 2, {"weekday"}),
    "pay day": (730, None, lambda t: t.noise + 3 * (t["at"].dt.day == 15), {"day of month"}),
    "the full hour": (30, 3000, lambda t: t.noise + 2 * (t["at"].dt.minute == 0), {"minute"}),
    "a holiday": (
        1500,
        None,
        lambda t: t.noise - 9 * (t["at"].dt.strftime("%m-%d") == "12-25"),
        {"day of month", "day of year"},
    ),
    "hours by station": (
        400,
        3000,
        lambda t: t.noise + (2 * t.morning - 1) * np.where(t.station < "c", 1, -1),
        {"time of day"},
    ),
    "hours by weekday": (
        400,
        3000,
        lambda t: t.noise + (2 * t.morning - 1) * (t.weekend - 2 / 7),
        {"time of day", "weekday"},
    ),
}


@pytest.mark.parametrize(("days", "rows", "labels", "expected"), CASES.values(), ids=CASES)
def test_just_the_parts_that_repeat_are_kept(days, rows, labels, expected, kept):
    features, terms = rows_over(days, rows)
    assert kept(features.assign(y=labels(terms))) == expected


def test_dates_without_a_pattern_change_nothing():
    features, terms = rows_over(900)
    frame = features.assign(y=terms.noise + terms.x + terms.day / 300)
    default, plain = (dboost.train(frame, "y", n_estimators=9, calendar=x) for x in (True, False))
    np.testing.assert_array_equal(default.predict(frame), plain.predict(frame))


def test_other_objectives_find_the_weekend(kept):
    features, terms = rows_over(1100, None)
    assert kept(features.assign(y=terms.noise + terms.day + terms.weekend), quantile=[0.1, 0.9]) == {
        "weekday"
    }
    grades = np.digitize(terms.noise + 2 * terms.weekend, np.linspace(-1, 3, 5))
    for vector_leaves in (False, True):
        assert kept(features.assign(y=grades), objective="multiclass", vector_leaves=vector_leaves) == {
            "weekday"
        }


def test_rows_that_are_not_learnt_from_are_no_evidence(kept):
    features, terms = rows_over(400)
    frame = features.assign(y=terms.noise + 5 * terms.weekend * (terms.day > 250))
    assert kept(frame) == {"weekday"}
    assert kept(frame, time="at", valid=0.4) == set()
    assert kept(frame.assign(w=terms.day <= 250), weight="w") == set()


def test_which_columns_get_parts(kept):
    features, terms = rows_over(200, None)
    frame = features.assign(y=terms.noise + 3 * terms.weekend)
    assert kept(frame.assign(at=frame["at"].dt.date)) == kept(frame, calendar="at") == {"weekday"}
    assert kept(frame.assign(other=pd.Timestamp("2020-01-01")), calendar=["other"]) == set()
    assert kept(frame.assign(by_hand=frame["at"].dt.day_name())) == set()
    assert kept(frame, categorical="at") == kept(frame, monotone_constraints={"at": 1}) == set()
    assert kept(frame.assign(at=frame["at"].where(terms.day < 0))) == kept(frame[:3]) == set()
    with pytest.raises(dboost.ParameterError, match="'x', which is not a feature that holds dates"):
        kept(frame, calendar=["x"])
