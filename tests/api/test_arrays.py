"""Arrays of floats are predicted without becoming a table first, and give the same bits."""

import numpy as np
import pytest
from scipy import sparse

import dboost
from dboost.api.matrix_prediction import score_matrix
from dboost.model.ensemble import by_row
from tests.settings import PLAIN
from tests.tables import table_of

WIDTH = 12
ARRANGEMENTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=1)[::-3, ::2],
    "one row": lambda array: array[:1],
}


def draw_features(rows, seed):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, WIDTH))
    odd = random.random(features.shape) < 0.15
    features[odd] = random.choice([np.nan, np.inf, -np.inf, -0.0], odd.sum())
    return features


@pytest.fixture(scope="module", params=[2, 3], ids=["binary", "multiclass"])
def model(request):
    features = draw_features(3000, 0)
    signal = np.nan_to_num(features[:, [1, 4, 11]], nan=1, posinf=-2, neginf=2).sum(axis=1)
    labels = np.digitize(signal, [0, 1][: request.param - 1]).astype(str)
    return dboost.train(table_of(features, label=labels), target="label", **PLAIN)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_an_array_is_predicted_as_its_table(model, arrangement, dtype):
    array = ARRANGEMENTS[arrangement](draw_features(70_001, 1).astype(dtype))
    assert score_matrix(model._predictor, array, by_row) is not None
    for predict in (model.predict, model.predict_proba, model.predict_raw):
        np.testing.assert_array_equal(predict(array), predict(table_of(array)), strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_a_sparse_matrix_of_any_numbers_is_not_made_dense(model, dtype):
    array = np.nan_to_num(draw_features(500, 1), posinf=0, neginf=0).clip(-9, 9).round().astype(dtype)
    found = score_matrix(model._predictor, sparse.csr_matrix(array), by_row)
    np.testing.assert_array_equal(found, model.predict_raw(table_of(array)), strict=True)
