"""Ranking against plain formulas, with each query's rows scattered."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score

import dboost
from dboost.kernels.pages import MOST_PAGE_ROWS
from dboost.learning.objectives.lambdarank import LambdaRank
from dboost.learning.rows import Rows
from dboost.learning.scratch import Scratch
from tests.files import write_uneven_files
from tests.settings import PLAIN
from tests.tables import table_of

RANKING = PLAIN | {"target": "y", "group": "query", "objective": "lambdarank"}


def ndcg(labels, scores, top):
    return ndcg_score([2.0**labels - 1], [scores], k=top)


def average_precision(labels, scores, top):
    relevant = labels[np.argsort(-scores)] > 0
    precisions = np.cumsum(relevant) / np.arange(1, len(labels) + 1)
    return (precisions * relevant)[:top].sum() / min(relevant.sum(), top)


def mean_over_queries(measure, table, scores, top):
    labels, queries = table["y"].to_numpy(), table["query"].to_numpy()
    members = (queries == query for query in np.unique(queries))
    return np.mean([measure(labels[x], scores[x], top) for x in members if x.sum() > 1 and labels[x].any()])


@pytest.fixture(scope="module")
def searches():
    random = np.random.default_rng(0)
    features, queries = random.normal(size=(5000, 3)), random.geometric(0.03, 5000)
    labels = np.digitize(features[:, 0] + random.normal(0, 0.7, 5000), [0.5, 1.2, 2])
    return table_of(features, y=labels, query=queries, jitter=random.normal(0, 1e-6, 5000))


@pytest.mark.parametrize("cluster", [None, "two_workers"])
@pytest.mark.parametrize(
    ("name", "measure", "offset"), [("ndcg", ndcg, None), ("map", average_precision, "jitter")]
)
def test_scores_match_plain_formulas(name, measure, offset, cluster, searches, tmp_path, request):
    """NDCG meets many ties. MAP has no one rule for them, so an offset breaks them."""
    files, client = (
        write_uneven_files(searches, tmp_path / "files"),
        cluster and request.getfixturevalue(cluster),
    )
    given = {"rank_by": name, "offset": offset, "valid": files, "eval_metric": f"{name}@3", "client": client}
    model = dboost.train(files, **given, **RANKING)
    found = dboost.evaluate(model, files, name, client=client)[name]
    scores = model.predict(searches)
    np.testing.assert_allclose(
        [model.history["valid"][f"{name}@3"][-1], model.history["train"][f"{name}@10"][-1], found],
        [mean_over_queries(measure, searches, scores, top) for top in (3, 10, 5000)],
    )
    assert found > mean_over_queries(measure, searches, searches["x000"].to_numpy(), 5000) - 0.02


@pytest.mark.parametrize(("name", "measure"), [("ndcg", ndcg), ("map", average_precision)])
def test_gradients_follow_what_each_swap_would_change(name, measure):
    labels, scores = np.array([0, 2, 0, 1, 3, 0, 1.0]), np.random.default_rng(0).normal(size=7)
    gradients, hessians, total = np.zeros(7), np.zeros(7), 0.0
    for pair in np.argwhere(labels[:, None] > labels):
        swapped = scores.copy()
        swapped[pair] = scores[pair[::-1]]
        change = abs(measure(labels, swapped, 7) - measure(labels, scores, 7))
        change /= 0.01 + abs(scores[pair[0]] - scores[pair[1]])
        wrong = 1 / (1 + np.exp(scores[pair[0]] - scores[pair[1]]))
        gradients[pair] += [-wrong * change, wrong * change]
        hessians[pair] += wrong * (1 - wrong) * change
        total += 2 * wrong * change
    found = LambdaRank(name).derivatives(
        Rows(labels[None], scores[None], np.ones(7), np.zeros(7, int)), Scratch()
    )
    expected = np.array([gradients, hessians]) * np.log2(1 + total) / total
    np.testing.assert_allclose([found.gradients[0], found.hessians[0]], expected, atol=1e-9)


def test_a_query_may_be_as_long_as_the_limit_and_no_longer():
    rows = np.arange(MOST_PAGE_ROWS + 1)
    table = pa.table({"x": rows % 3, "y": rows % 3, "query": rows * 0})
    model = dboost.train(table[1:], **RANKING | {"n_estimators": 1, "min_child_weight": 0})
    assert model.history["train"]["ndcg@10"] == [pytest.approx(1)]
    with pytest.raises(dboost.DataError, match=f"{MOST_PAGE_ROWS:,} rows"):
        dboost.train(table, **RANKING)
