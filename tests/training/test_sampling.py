"""Trees grown on a compact sample that is drawn anew every few rounds."""

import numpy as np
import pytest

import dboost
from tests.settings import PLAIN
from tests.tables import FEATURES, mixed_table

EXACT = PLAIN | {"target": "flag", "features": FEATURES, "n_estimators": 20, "valid": 0.2}
SAMPLED = EXACT | {"sampling": "gradient", "subsample": 0.2, "resample_every": 5}


@pytest.fixture(scope="module")
def rows():
    return mixed_table(60_000)


def test_a_sample_of_every_row_gives_the_exact_model(rows):
    exact, sampled = (dboost.train(rows, **EXACT, resample_every=every) for every in (None, 3))
    np.testing.assert_array_equal(sampled.predict_raw(rows), exact.predict_raw(rows))
    assert sampled.history == exact.history


def test_the_loss_is_near_the_exact_one_from_a_fraction_of_the_rows(rows):
    exact, sampled = dboost.train(rows, **EXACT), dboost.train(rows, **SAMPLED)
    for dataset in ("train", "valid"):
        assert sampled.history[dataset]["log_loss"][-1] == pytest.approx(
            exact.history[dataset]["log_loss"][-1], 0.03
        )
    counts = [tree.nodes["count"][0] for tree in sampled.ensemble.trees]
    assert counts == pytest.approx([0.2 * 0.8 * len(rows)] * 20, rel=0.05)
    assert len(set(counts[:5])) == 1 < len(set(counts))


@pytest.mark.parametrize("stop", [5, 12])
def test_a_checkpoint_resumes_within_a_sample(stop, rows, tmp_path):
    dboost.train(rows, **SAMPLED, checkpoint=tmp_path, callbacks=lambda state: state.round == stop)
    resumed, whole = dboost.train(rows, **SAMPLED, checkpoint=tmp_path), dboost.train(rows, **SAMPLED)
    np.testing.assert_array_equal(resumed.predict_raw(rows), whole.predict_raw(rows))
    assert resumed.history == whole.history


def test_what_needs_every_row_is_refused(rows):
    with pytest.raises(dboost.ParameterError, match="resample_every"):
        dboost.train(rows, **SAMPLED, boosting="forest")
