"""`time_limit`, `min_delta`, and a learning rate that follows a schedule."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import dboost
from dboost.api import fitting
from dboost.training.driver import loop
from tests.disturbing import fit, text_of
from tests.settings import PLAIN
from tests.tables import features_and

RATES = [0.5, 0.0, 0.3, 0.1]


@pytest.fixture
def ticking_clock(monkeypatch):
    """A second passes whenever a fit looks at the clock, which it does once a round."""
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    for module in (fitting, loop):
        monkeypatch.setattr(module, "time", clock)


@pytest.mark.parametrize("callbacks", [(), print])
def test_a_fit_ends_with_the_rounds_that_fit_in_its_time(callbacks, table, models, ticking_clock):
    model = fit(table, time_limit=4.5, callbacks=callbacks)
    assert model.best_iteration == 3
    np.testing.assert_array_equal(model.predict(table), list(models["flag"].staged_predict(table))[2])


def test_each_call_adds_a_round_to_its_checkpoint_however_short_its_time(
    table, models, two_workers, tmp_path
):
    for rounds, client in enumerate([two_workers, None], 1):
        assert fit(table, time_limit=1e-9, checkpoint=tmp_path, client=client).best_iteration == rounds
    assert text_of(fit(table, time_limit=1e6, checkpoint=tmp_path, client=two_workers)) == text_of(
        models["flag"]
    )


def test_folds_share_the_time(table, ticking_clock):
    found = dboost.cv(table, **features_and("flag"), folds=3, time_limit=30, **PLAIN | {"n_estimators": 50})
    assert all(5 <= rounds <= 10 for rounds in found.best_iterations)


@pytest.mark.parametrize(("metric", "sign"), [("log_loss", 1), ("auc", -1)])
def test_a_gain_below_min_delta_does_not_count(metric, sign, table):
    model = fit(table, n_estimators=50, eval_metric=metric, early_stopping_rounds=2, min_delta=0.02)
    losses, best = sign * np.array(model.history["valid"][metric]), 0
    for index, loss in enumerate(losses):
        best = index if loss < losses[best] - 0.02 else best
    assert model.best_iteration == best + 1 == len(losses) - 2
    assert losses[-1] < losses[best]


@pytest.mark.parametrize("given", [features_and("amount"), features_and("grade") | {"vector_leaves": True}])
def test_a_schedule_is_one_fit_for_each_rate(given, table, two_workers):
    settings, model = PLAIN | given, None
    for rate in [*RATES, RATES[-1]]:
        one = {"n_estimators": 1, "learning_rate": rate or 1e-300}
        model = dboost.train(table, init_model=model, **settings | one)
    whole = dboost.train(table, client=two_workers, **settings | {"n_estimators": 5, "learning_rate": RATES})
    np.testing.assert_allclose(whole.predict_raw(table), model.predict_raw(table), atol=1e-12)


def test_a_function_is_stored_as_its_list_and_goes_on_where_it_was(table, tmp_path):
    def rate(number):
        return RATES[min(number, 4) - 1]

    whole = fit(table, learning_rate=RATES)
    first = fit(table, learning_rate=rate, checkpoint=tmp_path, callbacks=lambda state: state.round == 2)
    assert first.parameters["learning_rate"] == RATES
    assert text_of(fit(table, learning_rate=rate, checkpoint=tmp_path)) == text_of(whole)
    for again in ({}, {"learning_rate": rate}):
        longer = dboost.train(table, init_model=first, n_estimators=6, valid=0.2, **again)
        np.testing.assert_array_equal(longer.predict_raw(table), whole.predict_raw(table))
    with pytest.raises(dboost.ParameterError, match="learning_rate was"):
        fit(table, learning_rate=RATES[:3], checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"learning_rate": []}, "learning_rate must be"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"learning_rate": {1: 0.1}}, "learning_rate must be"),
        ({"learning_rate": lambda number: 0.25 - number / 10}, "for round 3"),
        ({"min_delta": 0.1}, "Add early_stopping_rounds"),
        ({"time_limit": 0}, "time_limit must be"),
    ],
)
def test_a_mistake_is_explained(given, message, table):
    with pytest.raises(dboost.ParameterError, match=message):
        fit(table, **given)
