"""Workers come and go, and the model stays the same."""

import os
import signal
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dboost
from dboost.learning.objectives.squared_error import SquaredError
from faults.cluster import wait_until
from faults.remains import remains
from faults.runs import disturbed_runs
from faults.watching import watching
from tests.disturbing import SPILLED, at_round, fit, text_of
from tests.files import write_parquet
from tests.spilling import spill_files


@pytest.mark.parametrize(
    ("job", "seed"), [("large categories", 3), ("gradient sampling", 4), ("csv", 5), ("dask frame", 6)]
)
def test_random_faults_change_nothing(job, seed, cluster, tmp_path):
    run = next(disturbed_runs(cluster, tmp_path, seed, [job]))
    assert run.problem is None, run


def test_a_new_worker_finishes_what_all_the_lost_began(cluster, table, models, caplog):
    def replace_all():
        cluster.resize(0)
        threading.Timer(0.5, cluster.add).start()

    model = fit(table, client=cluster.client, callbacks=[at_round(4, replace_all)])
    assert text_of(model) == text_of(models["flag"])
    assert caplog.text.count("Its rows are rebuilt") == 2


def test_the_wait_for_a_worker_is_bounded(cluster, table):
    with pytest.raises(dboost.ClusterError, match=r"no usable worker for 0\.3 s"):
        fit(table, client=cluster.client, worker_wait=0.3, callbacks=[at_round(2, lambda: cluster.resize(0))])


def test_rows_that_kill_every_worker_are_named(cluster, table, tmp_path):
    class Fatal(SquaredError):
        name = "fatal"

        def differentiate(self, rows, out):
            if (rows.labels == 1000).any():
                os.kill(os.getpid(), signal.SIGKILL)
            super().differentiate(rows, out)

    amounts = table["amount"].to_numpy().copy()
    amounts[3500] = 1000
    poisoned = table.append_column("label", pa.array(amounts))
    for index in range(6):
        write_parquet(poisoned.slice(1000 * index, 1000), tmp_path / f"part-{index}.parquet")
    cluster.resize(5)
    with pytest.raises(
        dboost.ClusterError, match=r"lost .* from row \d+ of \S*part-3\S* to row \d+ of \S*part-3"
    ):
        fit(tmp_path, target="label", objective=Fatal(), valid=None, client=cluster.client)


def test_a_joining_worker_takes_a_share(cluster, table, models, tmp_path):
    holding = []

    def join():
        cluster.resize(3)
        (job,) = cluster.scheduler.plugins["dboost"].jobs.values()
        wait_until(lambda: len(job.membership.members) == 3)

    def look():
        holding.extend(name for name in cluster.workers if spill_files(tmp_path, [name]))

    callbacks = [at_round(2, join), at_round(4, look)]
    model = fit(table, client=cluster.client, callbacks=callbacks, cache_dir=tmp_path, **SPILLED)
    assert text_of(model) == text_of(models["flag"])
    assert len(holding) == 3


def test_a_worker_that_thaws_after_the_job_frees_its_pages(cluster, table, models, tmp_path):
    name = min(cluster.workers)
    freeze = at_round(3, lambda: cluster.signal(name, signal.SIGSTOP))
    try:
        model = fit(
            table,
            client=cluster.client,
            callbacks=[freeze],
            worker_timeout=1.5,
            cache_dir=tmp_path,
            **SPILLED,
        )
        assert spill_files(tmp_path, [name])
    finally:
        cluster.signal(name, signal.SIGCONT)
    assert text_of(model) == text_of(models["flag"])
    wait_until(lambda: not remains(cluster.client, tmp_path))


@pytest.mark.parametrize("survivors", [0, 1])
def test_predictions_appear_whole_or_not_at_all(survivors, cluster, table, models, tmp_path):
    out = tmp_path / "scores"
    dboost.predict(models["grade"], table, out, keep=["id"], n_threads=2)
    older, names = pq.read_table(out), list(cluster.workers)

    def kill(watch):
        for name in names[survivors:]:
            cluster.signal(name, signal.SIGKILL)

    def predict():
        with watching(kill):
            dboost.predict(models["amount"], table, out, client=cluster.client, worker_wait=0)

    if survivors:
        predict()
        np.testing.assert_array_equal(pq.read_table(out)["prediction"], models["amount"].predict(table))
    else:
        with pytest.raises(dboost.ClusterError):
            predict()
        assert pq.read_table(out).equals(older)
    assert list(tmp_path.iterdir()) == [out]


def test_a_lost_workers_predictions_are_not_published(cluster, table, models, tmp_path):
    def lose_the_reply(dask_worker):
        """The worker dies when its file is written, before the scheduler hears of it."""
        service = dask_worker.plugins["dboost"]

        async def add_rows_and_die(*arguments, add_rows=service.add_rows):
            await add_rows(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)

        service.add_rows = add_rows_and_die

    arguments = models["amount"], table, tmp_path / "scores"
    dboost.predict(*arguments, client=cluster.client)
    cluster.client.run(lose_the_reply, workers=[min(cluster.workers.values())])
    dboost.predict(*arguments, keep=["id"], client=cluster.client)
    assert len(cluster.workers) == 1
    assert pq.read_table(tmp_path / "scores")["id"].equals(table["id"])


def test_a_worker_that_has_begun_to_close_counts_as_lost(cluster, table, models):
    def tear_down(dask_worker):
        """Dask does this some time before it tells the scheduler."""
        dask_worker.plugins["dboost"].teardown(dask_worker)

    name, address = min(cluster.workers.items())
    close = at_round(3, lambda: cluster.client.run(tear_down, workers=[address]))
    try:
        assert text_of(fit(table, client=cluster.client, callbacks=[close])) == text_of(models["flag"])
    finally:
        cluster.kill(name)
