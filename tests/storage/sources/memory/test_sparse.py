import pickle

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import dboost
from dboost.storage.sources import Beside, NamedArray, open_source
from dboost.training.protocol.source import ReadLimits
from tests.settings import PLAIN

MATRIX = sparse.csr_array(np.random.default_rng(0).poisson(0.3, (300, 5)).astype(np.float32))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_absent_entries_are_zero(layout, kind):
    source = open_source(NamedArray(getattr(sparse, f"{layout}_{kind}")(MATRIX), list("abcde")))
    part = pickle.loads(pickle.dumps(source.slice(50, 250).slice(10, 200)))
    table = pa.Table.from_batches(part.read(["d", "a"], ReadLimits(batch_rows=64)))
    np.testing.assert_array_equal(np.column_stack(table.columns), MATRIX.toarray()[60:250, [3, 0]])


def test_batches_stay_within_the_memory():
    source = open_source(sparse.eye_array(5000, 200))
    batches = source.read([column.name for column in source.columns], ReadLimits(memory=2**22))
    assert max(batch.nbytes for batch in batches) <= 2**20


def test_one_dimension_is_refused():
    with pytest.raises(dboost.DataError, match="shape"):
        open_source(sparse.coo_array(np.ones(3)))


@pytest.mark.parametrize("chunks", [(100, 5), (100, 2)])
def test_sparse_chunks_give_the_dense_model(chunks):
    dense = MATRIX.toarray()
    lazy, y = da.from_array(dense, chunks).map_blocks(sparse.csr_array), {"y": dense[:, 0] - dense[:, 3]}
    expected = dboost.train(Beside(dense, y), "y", **PLAIN).predict(dense)
    model = dboost.train(Beside(lazy, y), "y", **PLAIN)
    np.testing.assert_array_equal(model.predict(MATRIX), expected)
    np.testing.assert_array_equal(model.predict(lazy).compute(), expected)
