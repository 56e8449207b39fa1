"""Clusters that are large, elastic, secured, mismatched, or used by others."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dboost
from faults.cluster import fork, wait_until
from faults.remains import remains
from tests.disturbing import SPILLED, at_round, fit, text_of
from tests.files import write_parquet
from tests.settings import PLAIN
from tests.spilling import spill_files
from tests.tables import features_and
from tests.threaded import threaded_cluster


@pytest.mark.parametrize("files", [1, 12])
def test_seven_workers_all_get_rows(files, cluster, table, models, tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(files):
        part = table.slice(index * len(table) // files, len(table) // files)
        write_parquet(part, tmp_path / "data" / f"{index:02}.parquet")
    cluster.resize(7)
    cache, held = tmp_path / "cache", []
    look = at_round(1, lambda: held.extend(bool(spill_files(cache, [name])) for name in cluster.workers))
    model = fit(tmp_path / "data", client=cluster.client, callbacks=[look], cache_dir=cache, **SPILLED)
    assert text_of(model) == text_of(models["flag"])
    assert held == [True] * 7


def test_more_workers_than_rows(cluster, table):
    cluster.resize(4)
    tiny = {"data": table[:3], "target": "amount", "valid": table[3:4]}
    assert text_of(fit(**tiny, client=cluster.client)) == text_of(fit(**tiny))


@pytest.mark.parametrize("empty", ["data", "valid"])
def test_no_rows_are_the_same_error_as_without_a_cluster(empty, cluster, table):
    arguments = {"data": table, empty: table[:0]}
    with pytest.raises(dboost.DataError) as expected:
        fit(**arguments)
    with pytest.raises(dboost.DataError, match=str(expected.value)):
        fit(**arguments, client=cluster.client)


def test_adaptive_scaling_starts_a_worker_and_leaves_it_alone(table, models, caplog):
    with threaded_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=10)
        model = fit(table, client=client, callbacks=[at_round(4, lambda: time.sleep(2))])
        wait_until(lambda: not client.cluster.scheduler.workers)
    assert text_of(model) == text_of(models["flag"])
    assert "rebuilt" not in caplog.text


def test_a_job_is_not_idleness(table, models):
    with threaded_cluster(1, scheduler={"idle_timeout": "2s"}) as client:
        model = fit(table, client=client, callbacks=[at_round(4, lambda: time.sleep(3.5))])
    assert text_of(model) == text_of(models["flag"])


def test_tls(table, models):
    with threaded_cluster(2, protocol="tls") as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        assert text_of(fit(table, client=client)) == text_of(models["flag"])


@pytest.mark.parametrize("own_clients", [False, True])
def test_fits_from_threads(own_clients, cluster, table, models):
    client = cluster.scheduler.address if own_clients else cluster.client
    with ThreadPoolExecutor(len(models)) as threads:
        found = threads.map(lambda target: fit(table, target=target, client=client), models)
        assert list(map(text_of, found)) == list(map(text_of, models.values()))


def test_more_fits_inside_tasks_than_there_are_threads(cluster, table, models, tmp_path):
    path = write_parquet(table, tmp_path / "table.parquet")
    tasks = [cluster.client.submit(dboost.train, path, **features_and(x), valid=0.2, **PLAIN) for x in models]
    assert [text_of(task.result(timeout=120)) for task in tasks] == list(map(text_of, models.values()))


def test_a_worker_with_another_version_is_one_clear_error(cluster, table):
    def pretend():
        dboost.__version__ = "0.0.1"

    name, address = min(cluster.workers.items())
    cluster.client.run(pretend, workers=[address])
    try:
        with pytest.raises(dboost.ClusterError, match=f"the worker {address} has 0.0.1"):
            fit(table, client=cluster.client)
    finally:
        cluster.kill(name)


def test_a_scheduler_with_another_version_is_one_clear_error(cluster, table, monkeypatch):
    monkeypatch.setattr(dboost, "__version__", "0.0.1")
    with pytest.raises(dboost.ClusterError, match=r"the scheduler has 0\.0\.1"):
        fit(table, client=cluster.client)


def test_no_port_is_opened(cluster, table):
    def listening():
        processes = [psutil.Process(), *map(psutil.Process, cluster.workers)]
        return {x.laddr for process in processes for x in process.net_connections() if x.status == "LISTEN"}

    cluster.resize(0)
    cluster.resize(2)
    before, during = listening(), []
    fit(table, client=cluster.client, callbacks=[at_round(4, lambda: during.append(listening()))])
    assert during == [before]


def fit_and_linger(data, address, cache, flag):
    linger = at_round(2, lambda: (flag.touch(), time.sleep(300)))
    fit(data, client=address, cache_dir=cache, callbacks=[linger], **SPILLED)


def test_a_vanished_client_frees_everything(cluster, table, tmp_path):
    cache, flag = tmp_path / "cache", tmp_path / "training"
    caller = fork(fit_and_linger, table, cluster.scheduler.address, cache, flag)
    try:
        wait_until(flag.exists)
        wait_until(lambda: {"job", "task", "file"} <= {x.split()[0] for x in remains(cluster.client, cache)})
    finally:
        caller.kill()
        caller.join()
    wait_until(lambda: not remains(cluster.client, cache))


def test_nothing_remains_after_successes_and_errors(cluster, table, tmp_path):
    running = {"client": cluster.client, "cache_dir": tmp_path / "cache", **SPILLED}
    for _ in range(3):
        model = fit(table, **running)
        dboost.predict(model, table, tmp_path / "scores", **running)
        dboost.evaluate(model, table, **running)
        with pytest.raises(ZeroDivisionError):
            fit(table, callbacks=[lambda state: 1 / 0], **running)
    wait_until(lambda: not remains(cluster.client, tmp_path / "cache"))
