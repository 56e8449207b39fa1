"""Many rows have their gradients rounded, to fit one word a cell."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

import dboost
from benchmarks.losses import log_loss
from dboost.learning.objectives.classification import Binary, Multiclass
from dboost.learning.quantisation import MANY_ROWS
from dboost.training.protocol import fit_spec
from dboost.training.worker.requests import BuildHistograms
from tests.disturbing import SPILLED, text_of
from tests.files import write_uneven_files
from tests.settings import ONE_STUMP, PLAIN
from tests.tables import FEATURES, features_and, mixed_table

ROWS = MANY_ROWS + 1001


def fit_noting(data, **keywords):
    """Return a model, and for each of its passes whether that was coarse."""
    with patch.object(BuildHistograms, "answer", autospec=True, side_effect=BuildHistograms.answer) as build:
        model = dboost.train(data, **keywords)
    return model, [call.args[0].wanted.precision.is_coarse for call in build.call_args_list]


def fit_coarsely(data, **keywords):
    model, is_coarse = fit_noting(data, **keywords)
    assert all(is_coarse)
    return model


def fit_plainly(data, **keywords):
    with patch.object(fit_spec, "MANY_ROWS", 2**62):
        model, is_coarse = fit_noting(data, **keywords)
    assert not any(is_coarse)
    return model


def keywords_for(target):
    return PLAIN | features_and(target) | {"max_depth": 5, "reg_lambda": 1}


@pytest.fixture(scope="module")
def large():
    return mixed_table(ROWS)


@pytest.fixture(scope="module")
def files(large, tmp_path_factory):
    return write_uneven_files(large, tmp_path_factory.mktemp("coarse") / "files")


@pytest.fixture(scope="module")
def coarse_model(large):
    return cache(lambda target: fit_coarsely(large, **keywords_for(target)))


@pytest.mark.parametrize("target", ["flag", "grade", "amount"])
def test_spilling_changes_nothing(target, files, coarse_model):
    model = dboost.train(files, **keywords_for(target), n_threads=1, **SPILLED)
    assert text_of(model) == text_of(coarse_model(target))


@pytest.mark.parametrize("target", ["flag", "grade", "amount"])
def test_unlike_workers_change_nothing(target, files, coarse_model, three_unlike_workers):
    model = dboost.train(files, **keywords_for(target), client=three_unlike_workers)
    assert text_of(model) == text_of(coarse_model(target))


def test_rounding_costs_almost_no_loss(large, coarse_model):
    plain, unseen = (
        fit_plainly(large, **keywords_for("flag")),
        mixed_table(50_000, 1),
    )
    rounded, exact = (
        log_loss(unseen["flag"].to_numpy() * 1, model.predict_proba(unseen.select(FEATURES)))
        for model in (coarse_model("flag"), plain)
    )
    assert rounded == pytest.approx(exact, rel=0.002)


def test_cells_full_of_confident_mistakes_do_not_overflow():
    side = np.arange(ROWS) % 2
    wrong = np.where(side, -30.0, 30.0)
    table = pa.table({"constant": np.ones(ROWS), "side": side, "flag": side == 1, "wrong": wrong})
    keywords = ONE_STUMP | {"objective": "binary", "reg_lambda": ROWS, "n_estimators": 2}
    keywords |= {"target": "flag", "features": ["constant", "side"], "offset": "wrong"}
    coarse = fit_coarsely(table, **keywords).predict_raw(table[:2])
    plain = fit_plainly(table, **keywords).predict_raw(table[:2])
    np.testing.assert_allclose(coarse, plain, atol=1e-3)
    assert np.diff(coarse - wrong[:2]) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("parent", "arguments", "target"), [(Binary, (), "flag"), (Multiclass, (3,), "grade")]
)
def test_a_subclass_may_have_larger_derivatives(parent, arguments, target, large):
    class Steep(parent):
        name = "steep"

        def differentiate(self, rows, out):
            super().differentiate(rows, out)
            out.gradients[:] *= 1024
            out.hessians[:] *= 1024

    keywords = ONE_STUMP | {"target": target, "features": ["level"], "min_child_weight": 1}
    steep = dboost.train(large, **keywords | {"objective": Steep(*arguments)})
    plain = fit_plainly(large, **keywords | {"objective": parent.name})
    np.testing.assert_allclose(steep.predict_raw(large[:99]), plain.predict_raw(large[:99]), atol=1e-3)
    assert steep.parameters["objective"] == "steep"


def test_weighted_regression_is_rounded_at_almost_no_cost(large):
    table = large.append_column("mild", pa.array(np.random.default_rng(0).uniform(0.5, 2, ROWS)))
    keywords, unseen = keywords_for("amount") | {"weight": "mild"}, mixed_table(50_000, 1)
    rounded, exact = (
        np.mean((fit(table, **keywords).predict(unseen) - unseen["amount"].to_numpy()) ** 2)
        for fit in (fit_coarsely, fit_plainly)
    )
    assert rounded == pytest.approx(exact, rel=0.002)


def test_rounds_with_an_outlier_are_not_rounded_and_a_checkpoint_knows_no_history(tmp_path):
    random = np.random.default_rng(0)
    x, is_odd = random.normal(size=ROWS), np.arange(ROWS) % 2**16 == 1
    table = pa.table({"x": x, "odd": is_odd, "y": x + random.normal(size=ROWS) + 4000 * is_odd})
    keywords = PLAIN | {"target": "y", "learning_rate": 0.5, "reg_lambda": 1, "n_estimators": 9}
    model, is_coarse = fit_noting(table, **keywords)
    assert not is_coarse[0] and is_coarse[-1]
    keywords |= {"checkpoint": tmp_path / "checkpoint", "checkpoint_every": 1}
    with pytest.raises(ZeroDivisionError):
        dboost.train(table, **keywords, callbacks=[lambda state: 1 / (state.round - 7)])
    assert text_of(dboost.train(table, **keywords)) == text_of(model)
