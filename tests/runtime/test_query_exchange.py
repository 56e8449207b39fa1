"""Ranking on a cluster reads each row once in all, and gives the same model whatever happens to the workers."""

import signal

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.runtime import inputs
from dboost.runtime.cluster import lending
from dboost.runtime.cluster.coordinator import Coordinator
from dboost.runtime.cluster.transport import open_reply
from dboost.storage.sources.core.batches import deserialise
from faults.cluster import wait_until
from faults.remains import remains
from tests.disturbing import SPILLED, text_of
from tests.settings import PLAIN

RANKING = PLAIN | {"target": "y", "group": "query", "objective": "lambdarank", "n_estimators": 3}
ROWS = 9000


@pytest.fixture(scope="module")
def searches():
    random = np.random.default_rng(0)
    x, queries = random.normal(size=ROWS), random.integers(0, 400, ROWS)
    labels = np.digitize(x + random.normal(0, 0.7, ROWS), [0.5, 1.2])
    return pa.table({"x": x, "kind": (labels + queries % 2).astype(str), "y": labels, "query": queries})


@pytest.fixture(scope="module")
def model(searches):
    return dboost.train(searches, **RANKING)


@pytest.fixture
def rows_read(monkeypatch):
    """List the sizes of the batches of features that workers read. They ask this process for each."""
    sizes, answer_to = [], lending.answer_to

    def note(question):
        batch = deserialise(open_reply(answer := answer_to(question)))
        sizes.append(batch.num_rows * ("x" in batch.schema.names))
        return answer

    monkeypatch.setattr(inputs, "MOST_SENT_BYTES", 0)
    monkeypatch.setattr(lending, "answer_to", note)
    return sizes


@pytest.mark.parametrize(("more", "passes"), [("nothing", 2), ("init_model", 3), ("rebin_every", 4)])
def test_each_pass_reads_each_row_once(more, passes, cluster, searches, model, rows_read):
    cluster.resize(3)
    keywords = RANKING | {"init_model": {"init_model": model}, "rebin_every": {"rebin_every": 2}}.get(
        more, {}
    )
    found = dboost.train(searches, client=cluster.client, **keywords, **SPILLED)
    assert sum(rows_read) == passes * ROWS
    assert text_of(found) == text_of(dboost.train(searches, **keywords))


def test_evaluating_reads_and_counts_each_row_once(cluster, searches, model, rows_read, caplog):
    renamed = searches.set_column(1, "kind", pa.array(["new"] * ROWS))
    found = dboost.evaluate(model, renamed, client=cluster.client)
    assert sum(rows_read) == ROWS
    assert f"{ROWS} of the values of column 'kind'" in caplog.text
    assert found == dboost.evaluate(model, renamed)


@pytest.mark.parametrize("before", ["SortRows", "UseSortedRows", "WritePages"])
def test_a_worker_is_lost_during_the_exchange(before, cluster, searches, model, monkeypatch, tmp_path):
    victims, ask = [min(cluster.workers)], Coordinator.ask

    def kill_first(coordinator, request):
        if type(request).__name__ == before and victims:
            cluster.signal(victims.pop(), signal.SIGKILL)
        return ask(coordinator, request)

    monkeypatch.setattr(Coordinator, "ask", kill_first)
    found = dboost.train(searches, client=cluster.client, cache_dir=tmp_path, **RANKING, **SPILLED)
    assert not victims
    assert text_of(found) == text_of(model)
    wait_until(lambda: not remains(cluster.client, tmp_path))
