"""A sparse matrix gives the model of the dense table, bit for bit."""

import numpy as np
import pytest
from scipy import sparse

import dboost
from dboost.model.document import to_document
from dboost.storage.sources import Beside, open_source
from dboost.storage.sources.memory.sparse import SparsePiece
from tests.disturbing import SPILLED, at_round
from tests.settings import PLAIN

ROWS = 6000


def draw(columns=40, density=0.06, rows=ROWS):
    """With negative values, missing ones, stored zeros, an empty column and a full one."""
    random = np.random.default_rng(columns)
    dense = random.normal(size=(rows, columns)).round(3) * (random.random((rows, columns)) < density)
    dense[:, 3], dense[:, 4] = 0, random.normal(size=rows)
    signal = dense[:, :12].sum(axis=1) + random.normal(0, 0.3, rows)
    dense[:, 1][dense[:, 1] > 1] = np.nan
    matrix = sparse.csr_array(dense)
    matrix.data[::50] = 0
    weights = random.uniform(0, 2, rows) * (random.random(rows) < 0.9)
    sides = {"y": signal, "grade": np.digitize(signal, [-1, 1]), "w": weights, "skewed": weights**12}
    return matrix, sides | {"query": np.arange(rows) // 10}


def fitted(X, sides, valid=None, **keywords):
    names = [f"x{index}" for index in range(X.shape[1])]
    valid = {"valid": Beside(X[:500], {name: x[:500] for name, x in sides.items()})} if valid else 0.2
    settings = PLAIN | {"target": "y", "features": names, "max_depth": 5} | keywords
    return dboost.train(Beside(X, sides), valid=valid, **settings)


def learnt(model):
    """All but the note, for export, that the columns were sparse."""
    return to_document(model.ensemble) | {"inputs": model.feature_names}


@pytest.mark.parametrize(
    "keywords",
    [
        {"valid": True},
        {"weight": "w", "subsample": 0.7, "max_leaves": 40, "max_depth": None},
        {"weight": "skewed"},
        {"target": "grade", "objective": "multiclass"},
        {"objective": "quantile", "quantile": [0.2, 0.8]},
        {"sampling": "gradient", "subsample": 0.5, "resample_every": 3},
        {"rebin_every": 3, "target": "grade", "objective": "poisson", "valid": True},
        {"features": ["x11", "x2", "x4", "x1", *(f"x{index}" for index in range(20, 40))], "max_bins": 8},
        {"objective": "lambdarank", "target": "grade", "group": "query"},
    ],
    ids=str,
)
def test_every_kind_of_fit_gives_the_dense_model(keywords):
    matrix, sides = draw()
    expected, model = fitted(matrix.toarray(), sides, **keywords), fitted(matrix, sides, **keywords)
    assert learnt(model) == learnt(expected)
    used = [int(name[1:]) for name in model.feature_names]
    for rows in (1, ROWS):
        some = matrix[:rows][:, used]
        np.testing.assert_array_equal(model.predict_raw(some), expected.predict_raw(some.toarray()))


def test_a_wide_matrix_gives_the_dense_model_on_a_cluster(two_workers):
    matrix, sides = draw(300, 0.02)
    assert learnt(fitted(matrix, sides, client=two_workers)) == learnt(fitted(matrix.toarray(), sides))


@pytest.mark.parametrize("keywords", [{"rebin_every": 2}, {"subsample": 0.5, "resample_every": 3}], ids=str)
def test_spilled_pages_are_rebuilt_when_workers_come_and_go(keywords, cluster):
    matrix, sides = draw()
    callbacks = [at_round(3, lambda: cluster.resize(1)), at_round(5, lambda: cluster.resize(2))]
    model = fitted(matrix, sides, client=cluster.client, callbacks=callbacks, **keywords, **SPILLED)
    assert learnt(model) == learnt(fitted(matrix.toarray(), sides, **keywords))


def test_it_is_never_made_dense(monkeypatch):
    matrix, sides = draw()
    monkeypatch.delattr(SparsePiece, "read")
    assert fitted(matrix, sides).predict(matrix).shape == (ROWS,)


def test_a_checkpoint_of_the_dense_table_resumes_on_the_matrix(tmp_path):
    matrix, sides = draw()
    fitted(matrix.toarray(), sides, checkpoint=tmp_path, callbacks=[lambda state: state.round == 3])
    assert learnt(fitted(matrix, sides, checkpoint=tmp_path)) == learnt(fitted(matrix, sides))


def test_entries_in_one_place_add_up_and_the_matrix_is_left_alone():
    matrix = sparse.csr_array(([1.0, 5.0, 2.0], [1, 0, 1], [0, 3]), (1, 2))
    entries = open_source(matrix).entries(["x0", "x1"])
    assert (entries.values.tolist(), matrix.nnz) == ([5, 3], 3)


def test_an_index_outside_the_matrix_is_refused():
    matrix = sparse.csr_array(np.eye(3))
    matrix.indices[1] = 7
    with pytest.raises(dboost.DataError, match="malformed"):
        open_source(matrix)


def test_a_row_that_points_past_the_entries_is_refused():
    with pytest.raises(dboost.DataError, match="malformed"):
        open_source(sparse.csr_array((np.zeros(0), np.zeros(0, int), [0, 5, 0]), (2, 3)))
