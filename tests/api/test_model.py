"""What a fitted model offers in memory."""

import numpy as np
import pyarrow as pa
import pytest

import dboost
from tests.settings import ONE_STUMP


@pytest.mark.parametrize(("target", "outputs"), [("amount", ()), ("flag", ()), ("grade", (3,))])
def test_every_form_of_input_predicts_alike(target, outputs, models, table):
    model = models[target]
    scores = model.predict_raw(table)
    assert scores.shape == (len(table), *outputs)
    np.testing.assert_array_equal(model.predict_raw(table.to_pandas().iloc[:, ::-1]), scores)
    np.testing.assert_array_equal(model.predict_raw(table[17:18]), scores[17:18])
    assert model.predict_raw(table[:0]).shape == (0, *outputs)
    np.testing.assert_array_equal(list(model.staged_predict(table))[-1], model.predict(table))


def test_importances_of_a_stump():
    data = pa.table({"useful": [0, 0, 1, 1], "useless": [0, 1, 0, 1], "y": [0.0, 0.0, 6.0, 6.0]})
    model = dboost.train(data, "y", **ONE_STUMP)
    for kind, expected in {"gain": 36, "cover": 4, "count": 1}.items():
        assert model.feature_importances(kind) == pytest.approx({"useful": expected, "useless": 0})
    with pytest.raises(dboost.DBoostError, match="gain"):
        model.feature_importances("gian")
