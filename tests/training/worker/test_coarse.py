"""Many unweighted rows of classes have their gradients rounded, to fit one word a cell."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

import dboost
from benchmarks.losses import log_loss
from dboost.learning import quantisation
from dboost.learning.objectives.classification import Binary, Multiclass
from dboost.learning.quantisation import COARSE, MANY_ROWS
from dboost.training.worker.requests import BeginFit
from tests.disturbing import SPILLED, text_of
from tests.files import write_uneven_files
from tests.settings import ONE_STUMP, PLAIN
from tests.tables import FEATURES, features_and, mixed_table

ROWS = MANY_ROWS + 1001


def fit_at(quantiser, data, **keywords):
    with patch.object(BeginFit, "answer", autospec=True, side_effect=BeginFit.answer) as begin:
        model = dboost.train(data, **keywords)
    assert {call.args[0].spec.quantiser for call in begin.call_args_list} == {quantiser}
    return model


def keywords_for(target):
    return PLAIN | features_and(target) | {"max_depth": 5}


@pytest.fixture(scope="module")
def large():
    return mixed_table(ROWS).append_column("one", pa.array(np.ones(ROWS)))


@pytest.fixture(scope="module")
def files(large, tmp_path_factory):
    return write_uneven_files(large, tmp_path_factory.mktemp("coarse") / "files")


@pytest.fixture(scope="module")
def coarse_model(large):
    return cache(lambda target: fit_at(COARSE, large, **keywords_for(target)))


@pytest.mark.parametrize("target", ["flag", "grade"])
def test_spilling_changes_nothing(target, files, coarse_model):
    model = dboost.train(files, **keywords_for(target), n_threads=1, **SPILLED)
    assert text_of(model) == text_of(coarse_model(target))


@pytest.mark.parametrize("target", ["flag", "grade"])
def test_unlike_workers_change_nothing(target, files, coarse_model, three_unlike_workers):
    model = dboost.train(files, **keywords_for(target), client=three_unlike_workers)
    assert text_of(model) == text_of(coarse_model(target))


def test_rounding_costs_almost_no_loss(large, coarse_model):
    plain, unseen = (
        fit_at(quantisation.PLAIN, large, **keywords_for("flag"), weight="one"),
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
    table = pa.table(
        {"constant": np.ones(ROWS), "side": side, "flag": side == 1, "wrong": wrong, "one": np.ones(ROWS)}
    )
    keywords = ONE_STUMP | {"objective": "binary", "reg_lambda": ROWS, "n_estimators": 2}
    keywords |= {"target": "flag", "features": ["constant", "side"], "offset": "wrong"}
    coarse = fit_at(COARSE, table, **keywords).predict_raw(table[:2])
    plain = fit_at(quantisation.PLAIN, table, **keywords, weight="one").predict_raw(table[:2])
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
    steep = fit_at(quantisation.PLAIN, large, **keywords | {"objective": Steep(*arguments)})
    plain = dboost.train(large, **keywords | {"objective": parent.name}, weight="one")
    np.testing.assert_allclose(steep.predict_raw(large[:99]), plain.predict_raw(large[:99]), atol=1e-5)
    assert steep.parameters["objective"] == "steep"
