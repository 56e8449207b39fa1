"""A new request, objective, page backend or boosting strategy fits in without a change to the rest."""

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.learning import boosting
from dboost.learning.boosting.gradient import GradientBoosting
from dboost.learning.objectives import OBJECTIVES
from dboost.params import BOOSTING_NAMES, OBJECTIVE_NAMES
from dboost.training.protocol.requests import Request
from dboost.training.worker import backends
from dboost.training.worker.requests import BeginFit
from tests.disturbing import SPILLED, fit, text_of
from tests.settings import PLAIN


@pytest.mark.parametrize("parent", [Request, BeginFit])
def test_a_request_with_no_replay_rule_cannot_be_defined(parent):
    with pytest.raises(TypeError, match="replay"):

        class Forgetful(parent):
            def answer(self, shard):
                pass


def test_every_name_in_the_parameters_has_its_class():
    assert set(OBJECTIVES) == set(OBJECTIVE_NAMES) - {"auto"}
    assert set(boosting.STRATEGIES) == set(BOOSTING_NAMES)


class Midpoint(dboost.Objective):
    """Squared error about the middle of an interval, whose ends are two columns."""

    name, more_labels = "midpoint", ("high",)

    def differentiate(self, rows, out):
        error = rows.scores[0] - rows.targets.mean(axis=0)
        out.losses[:], out.gradients[0], out.hessians[0] = error**2 / 2, error, 1.0


@pytest.mark.parametrize("options", [{}, {"valid": 0.2, "resample_every": 2, "subsample": 0.5}], ids=str)
def test_an_objective_reads_two_label_columns(options, two_workers):
    class OneColumn(Midpoint):
        more_labels = ()

    x, width = np.random.default_rng(0).integers(0, 50, (2, 4000))
    ends, middle = pa.table({"x": x, "y": x - width, "high": 3 * x + width}), pa.table({"x": x, "y": 2 * x})
    expected = dboost.train(middle, "y", objective=OneColumn(), **PLAIN | options)
    for running in (SPILLED, {"client": two_workers}):
        model = dboost.train(ends, "y", objective=Midpoint(), **PLAIN | options, **running)
        assert model.feature_names == ["x"]
        np.testing.assert_array_equal(model.predict(ends), expected.predict(middle))


def test_a_registered_backend_gets_each_pass_as_one_call(table, models, monkeypatch):
    class Counting(backends.DenseBackend):
        def build_histograms(self, routing, wanted):
            pages.append(len(self.states))
            return super().build_histograms(routing, wanted)

    pages = []
    monkeypatch.setattr(backends, "BACKENDS", (Counting,))
    assert text_of(fit(table, **SPILLED)) == text_of(models["flag"])
    assert min(pages) > 1 and len(pages) >= PLAIN["n_estimators"] * (PLAIN["max_depth"] - 1)


def test_a_strategy_decides_the_leaf_values(table, monkeypatch):
    class Halving(GradientBoosting):
        def leaf_values(self, steps, outputs, base_score, rate):
            return super().leaf_values(steps, outputs, base_score, rate) / 2

    expected = fit(table, learning_rate=0.25).predict_raw(table)
    monkeypatch.setitem(boosting.STRATEGIES, "gradient", Halving)
    np.testing.assert_array_equal(fit(table, learning_rate=0.5).predict_raw(table), expected)
