"""Target statistics must help on the rows that a model will meet, and not only on its own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import dboost
from dboost.model.encodings import Statistic
from tests.disturbing import SPILLED, text_of

QUICK = {"target": "y", "n_estimators": 30, "learning_rate": 0.3, "max_depth": 4}


def uses(model, column):
    return any(column in encoding.columns for encoding in model.ensemble.encodings)


def machines(seed, first_hour=0):
    """Readings in the order of time. A broken machine alarms five times, and is then repaired."""
    random = np.random.default_rng(seed)
    broken, starts = random.integers(1500, size=150).repeat(5), random.uniform(0, 1000, 150).repeat(5)
    machine = np.append(random.integers(1500, size=15_000), broken)
    hour = first_hour + np.append(random.uniform(0, 1000, 15_000), starts + random.random(750))
    alarm = np.arange(len(hour)) >= 15_000
    columns = {"machine": machine.astype(str), "heat": random.normal(1.5 * alarm), "y": alarm}
    return pd.DataFrame(columns | {"at": pd.to_datetime(hour, unit="h")}).sort_values("at")


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("evidence", ["time", "a date feature", "the order of the rows", "validation"])
def test_bursts_are_not_learnt(evidence, statistics):
    rows, keywords = (
        machines(0),
        {
            "time": {"time": "at", "exclude": "at"},
            "a date feature": {"valid": 0.2},
            "the order of the rows": {"exclude": "at"},
            "validation": {"exclude": "at", "valid": machines(1, 1000)},
        }[evidence],
    )
    rows = rows if evidence == "the order of the rows" else shuffled(rows)
    assert not uses(dboost.train(rows, category_statistics=statistics, **QUICK, **keywords), "machine")


def stores(rows, seed, count=500):
    random, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=count)
    store, (x, noise) = random.integers(count, size=rows), random.normal(size=(2, rows))
    return pd.DataFrame({"store": store.astype(str), "x": x, "y": effects[store] + x + 0.3 * noise})


@pytest.mark.parametrize("order", ["store", "y", "x"])
def test_lasting_effects_are_learnt_however_the_rows_are_sorted(order):
    model, later = dboost.train(stores(10_000, 1).sort_values(order), **QUICK), stores(2000, 2)
    assert r2_score(later.y, model.predict(later)) > 0.9


def test_validation_with_other_class_shares_does_not_discredit_an_effect():
    rows, valid = (frame.assign(y=frame.y > 2.5) for frame in (stores(60_000, 1), stores(40_000, 2)))
    balanced = shuffled(pd.concat([rows[rows.y], rows[~rows.y][: rows.y.sum()]]))
    assert dboost.train(balanced, valid=valid, **QUICK).history["valid"]["auc"][-1] > 0.95


def test_with_time_a_row_sees_only_earlier_periods():
    """The first day has no past, so no tree can know its stores. Those of other days are known."""
    rows = stores(20_000, 1).assign(day=np.arange(20_000) % 2)
    timed, untimed = (
        dboost.train(rows, features=["store", "x"], **QUICK, **given).history["train"]["rmse"][-1] ** 2
        for given in ({"time": "day"}, {})
    )
    assert untimed < 0.3 < 0.5 < timed < 0.8


def patients(count, first, visits=8):
    """Each patient's outcome is the same at every visit."""
    random = np.random.default_rng(first)
    risk, patient = random.normal(size=count), np.arange(count).repeat(visits)
    columns = {"patient": (first + patient).astype(str), "pulse": random.normal(risk[patient], 0.7)}
    return pd.DataFrame(columns | {"y": (risk + random.normal(0, 0.7, count) > 0.5)[patient]})


@pytest.mark.parametrize(
    ("count", "visits", "validated"), [(1200, 8, False), (1200, 8, True), (200, 50, True)]
)
def test_repeated_snapshots_leave_a_model_for_new_patients(count, visits, validated):
    valid = patients(300, 10_000) if validated else None
    model, new = dboost.train(patients(count, 0, visits), valid=valid, **QUICK), patients(1000, 20_000)
    assert roc_auc_score(new.y, model.predict_proba(new)[:, 1]) > roc_auc_score(new.y, new.pulse) - 0.015


def test_periods_slopes_and_hidden_rows_give_one_model(two_workers):
    rows = stores(8000, 1).assign(day=np.arange(8000) % 37)
    rows["y"] += rows.x * (rows.store.astype(int) % 3 - 1)
    keywords = QUICK | {"n_estimators": 5, "time": "day", "valid": rows[:1000]}
    model = dboost.train(rows, **keywords, n_threads=1)
    assert {"effect 0", "slope along x 0"} <= {
        x.meaning for x in model.ensemble.encodings if isinstance(x, Statistic)
    }
    assert text_of(dboost.train(rows, **keywords, **SPILLED)) == text_of(model)
    assert text_of(dboost.train(rows, **keywords, client=two_workers)) == text_of(model)
