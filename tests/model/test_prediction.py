"""The prediction kernels against a plain walk of each tree."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import dboost
from tests.settings import PLAIN
from tests.tables import features_and


def plain_scores(ensemble, batch):
    matrix = np.empty((len(ensemble.encodings), batch.num_rows))
    for encoding, out in zip(ensemble.encodings, matrix, strict=True):
        encoding.encode(batch, out)
    categorical = np.array([encoding.categorical for encoding in ensemble.encodings])
    scores, rows = np.full(batch.num_rows, ensemble.base_score[0]), np.arange(batch.num_rows)
    for tree in ensemble.trees:
        at = np.zeros(batch.num_rows, int)
        while (nodes := tree.nodes[at])["left"].any():
            values = np.minimum(matrix[nodes["feature"], rows], np.finfo(float).max)
            on_bits = categorical[nodes["feature"]] | np.isnan(values)
            bits = np.where(on_bits, np.nan_to_num(values, nan=-1) + 1, 0).astype(np.uint64)
            listed = nodes["goes_right"][rows, bits // 64] >> bits % 64 & 1 == 1
            at = np.where(
                nodes["left"], nodes["left"] + np.where(on_bits, listed, values > nodes["threshold"]), at
            )
        scores += tree.nodes["value"][at]
    return scores


@pytest.mark.parametrize("depth", [1, 4, 7, 12])
@pytest.mark.parametrize("rows", [1, 31, 32, 1025, 3000])
def test_every_size_of_tree_and_batch(table, depth, rows):
    model = dboost.train(table, **features_and("amount"), **PLAIN | {"max_depth": depth})
    (batch,) = table.slice(0, rows).to_batches()
    np.testing.assert_array_equal(model.predict_raw(batch), plain_scores(model.ensemble, batch))


def test_more_thresholds_than_one_byte_holds(table):
    columns = {"target": "amount", "features": ["level", "gappy"]}
    model = None
    for start in range(0, 4000, 1000):  # Each part has bins of its own.
        model = dboost.train(
            table.slice(start, 1000), **columns, **PLAIN | {"max_depth": 9}, init_model=model
        )
    thresholds = np.concatenate([tree.splits["threshold"] for tree in model.ensemble.trees])
    assert len(np.unique(thresholds)) > 4 * 254
    thresholds = thresholds[thresholds < 1e9]
    extremes = [np.inf, -np.inf, np.nan, 0]
    values = np.concatenate([thresholds, np.nextafter(thresholds, np.inf), extremes])
    array = np.column_stack([values, np.roll(values, 7)])
    expected = plain_scores(model.ensemble, pa.record_batch(list(array.T), columns["features"]))
    np.testing.assert_array_equal(model.predict_raw(array), expected)
    np.testing.assert_array_equal(model.predict_raw(sparse.csr_array(array)), expected)
