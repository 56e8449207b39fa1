"""Predictions for Dask collections."""

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest

import dboost
from dboost.errors import DataError
from tests.settings import PLAIN
from tests.tables import coarse_problem, table_of

METHODS = ["predict", "predict_proba", "predict_raw"]


@pytest.mark.parametrize("target", ["flag", "grade"])
@pytest.mark.parametrize("method", METHODS)
def test_a_frame_keeps_its_index(models, table, two_workers, target, method):
    frame, predict = table.to_pandas().set_index("id")[100:], getattr(models[target], method)
    lazy = dd.from_pandas(frame, npartitions=3)
    assert predict(lazy).divisions == lazy.divisions
    found = predict(lazy).compute(scheduler=two_workers)
    assert found.index.equals(frame.index)
    np.testing.assert_array_equal(found.to_numpy(), predict(frame))
    if found.ndim == 2:
        assert list(found.columns) == list(models[target].classes)


@pytest.mark.parametrize("method", METHODS)
def test_an_array_keeps_its_row_chunks(two_workers, method):
    features, labels, _ = coarse_problem(500, "binary")
    predict = getattr(dboost.train(table_of(features, y=labels), target="y", **PLAIN), method)
    lazy = da.from_array(features, (200, 3))
    assert predict(lazy).chunks[0] == lazy.chunks[0]
    np.testing.assert_array_equal(
        predict(lazy).compute(scheduler=two_workers), predict(features), strict=True
    )
    filtered = predict(lazy[lazy[:, 3] > 4]).compute(scheduler="sync")
    np.testing.assert_array_equal(filtered, predict(features[features[:, 3] > 4]))


def test_wrong_columns_are_refused_at_once(models, table):
    lazy = dd.from_pandas(table.to_pandas(), npartitions=2)
    for wrong in (
        lazy.drop(columns="level"),
        lazy.astype({"level": "string"}),
        da.ones((5, 2)),
        lazy["level"],
    ):
        with pytest.raises(DataError):
            models["flag"].predict(wrong)


def test_the_model_is_in_the_graph_once(models, table):
    lazy = models["flag"].predict_proba(dd.from_pandas(table.to_pandas(), npartitions=5))
    tasks = lazy.optimize().__dask_graph__().values()
    assert sum(b"Ensemble" in cloudpickle.dumps(task) for task in tasks) == 1
