"""A large table stays with the caller, and reaches the workers batch by batch."""

import signal

import numpy as np
import pyarrow as pa
import pytest

import dboost
from dboost.params import RuntimeParams
from dboost.runtime import inputs
from dboost.runtime.cluster import lending
from dboost.runtime.cluster.scheduler import SchedulerService
from dboost.runtime.cluster.transport import open_reply, pack
from dboost.storage.sources import open_source
from dboost.storage.sources.core.batches import deserialise
from dboost.training.protocol.source import ReadLimits
from faults.cluster import wait_until
from faults.remains import remains
from tests.disturbing import SPILLED, at_round, fit, text_of
from tests.settings import PLAIN


@pytest.fixture
def answers(monkeypatch):
    """Treat every table as a large one, and list the answers that the caller gives."""
    given, answer_to = [], lending.answer_to
    monkeypatch.setattr(inputs, "MOST_SENT_BYTES", 0)
    monkeypatch.setattr(lending, "answer_to", lambda question: given.append(answer_to(question)) or given[-1])
    return given


def test_the_scheduler_gets_no_table_and_a_lost_worker_changes_nothing(
    cluster, table, models, answers, monkeypatch, tmp_path, caplog
):
    placed, place = [], SchedulerService.place

    def note(service, job, partition):
        placed.append(sum(map(len, partition)))
        return place(service, job, partition)

    monkeypatch.setattr(SchedulerService, "place", note)
    kill = at_round(3, lambda: cluster.signal(min(cluster.workers), signal.SIGKILL))
    model = fit(table.to_pandas(), client=cluster.client, callbacks=[kill], cache_dir=tmp_path, **SPILLED)
    np.testing.assert_array_equal(model.predict_raw(table), models["flag"].predict_raw(table))
    assert "Its rows are rebuilt" in caplog.text
    assert answers
    assert max(placed) < table.nbytes / 50
    wait_until(lambda: not remains(cluster.client, tmp_path))


def test_arrays_and_their_labels_are_lent(cluster, answers):
    X = np.random.default_rng(0).normal(size=(5000, 3))
    y = np.where(X[:, 0] > X[:, 1], "yes", "no")
    here, there = (dboost.DBoostClassifier(client=x, **PLAIN).fit(X, y) for x in (None, cluster.client))
    assert answers
    assert text_of(there.model_) == text_of(here.model_)


def test_a_stream_trains_on_a_cluster_whose_workers_fetch_it_once(cluster, table, models, answers):
    model = fit(table.to_reader(700), client=cluster.client)
    assert sum(len(deserialise(open_reply(answer))) for answer in answers) == len(table)
    np.testing.assert_array_equal(model.predict_raw(table), models["flag"].predict_raw(table))


def test_an_error_names_the_row_of_the_callers_table(cluster, answers):
    table = pa.table({"v": [[1, 2]] * 4999 + [[1]], "y": np.arange(5000.0)})
    with pytest.raises(dboost.DataError, match="'v', row 4999 of the Arrow table"):
        dboost.train(table, "y", client=cluster.client, **PLAIN)


def test_a_small_table_is_not_lent(table):
    with inputs.Inputs(lambda: pytest.fail("No cluster is needed to open it."), RuntimeParams()) as opened:
        assert opened.open(table).rows == len(table)


@pytest.mark.parametrize("kind", ["long text", "views", "dictionary"])
def test_an_answer_is_small_whatever_the_column_holds(kind):
    texts = pa.array([f"{row:01000}" for row in range(5000)])
    column = {
        "long text": texts,
        "views": texts.cast(pa.string_view()),
        "dictionary": texts.dictionary_encode(),
    }
    source = open_source(pa.table({"text": column[kind]}))
    lending.lend(source, "key", "job")
    limits = ReadLimits(batch_rows=2000 if kind == "long text" else 100, memory=2**20)
    buffer = open_reply(lending.answer_to(pack(("key", ["text"], 1234, 5000, limits))))
    found = deserialise(buffer)["text"].to_pylist()
    assert found == texts[1234 : 1234 + max(1, len(found))].to_pylist()
    assert buffer.size < 250_000
