"""Clusters that are large, elastic, secured, mismatched, or used by others."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client, LocalCluster

import dboost
from dboost.runtime.cluster import demand, monitor
from dboost.training.reducer.reducer import FitProgress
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


def test_adaptive_scaling_brings_min_workers_and_then_lets_them_go(table, models):
    with threaded_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=4, interval="50ms", wait_count=2)
        workers, seen = client.cluster.scheduler.workers, []
        count = at_round(1, lambda: seen.append(len(workers)))
        model = fit(table, client=client, min_workers=3, worker_wait=15, callbacks=[count])
        wait_until(lambda: not workers)
    assert (seen, text_of(model)) == ([3], text_of(models["flag"]))


@pytest.fixture
def watchful(monkeypatch):
    monkeypatch.setattr(monitor, "_LOOK_SECONDS", 0.01)
    monkeypatch.setattr(demand, "_MEASURED_SECONDS", 0.05)


def test_adaptive_scaling_grows_for_a_long_fit(table, watchful):
    def until_grown(state):
        time.sleep(0.01)
        return len(client.cluster.scheduler.workers) == 2 or state.round == 500

    with threaded_cluster(1) as client:
        client.cluster.adapt(minimum=1, maximum=2, interval="50ms")
        assert fit(table, client=client, n_estimators=10_000, callbacks=[until_grown]).best_iteration < 500


@pytest.mark.parametrize(
    ("round_seconds", "rounds", "expected"),
    [
        (lambda workers: 1 / min(workers, 4), 10**6, 8),
        (lambda workers: 0.001, 10**6, 1),
        (lambda workers: 1 / workers, 12, 2),
    ],
    ids=["four cores", "short rounds", "nearly done"],
)
def test_a_fit_asks_for_workers_only_while_they_help(round_seconds, rounds, expected):
    workers, now = 1, 0.0
    asking = demand.Demand(FitProgress(None, 0, rounds, {}, now), workers)
    for done in range(1, min(rounds, 5000)):
        now += round_seconds(workers)
        asking.observe(FitProgress(None, done, rounds, {}, now), workers)
        workers = max(workers, asking.workers(target_seconds=8))
    assert workers == expected


def test_the_dashboard_has_the_round_and_the_loss(table, models, watchful, monkeypatch):
    def bars():
        counts = list(client.cluster.scheduler.task_prefixes.values())
        return [(x.name, x.states["released"], sum(x.states.values())) for x in counts if "loss" in x.name]

    def look(state):
        if state.round == 3:
            wait_until(lambda: [bar[1:] for bar in bars()] == [(3, 8)])
            assert float(bars()[0][0].split()[1]) == pytest.approx(state.metrics["train"]["log_loss"], 1e-3)
            event = client.get_events("dboost")[-1][1]
            assert (event["round"], event["of"], event["metrics"]) == (3, 8, state.metrics)
            monkeypatch.setattr(monitor, "_SECONDS_BETWEEN_ROUNDS", 0)
        return state.round == 3

    with threaded_cluster(1) as client, dboost.prepare(table, **features_and("flag"), client=client) as data:
        assert (
            len(
                dboost.train(
                    data, init_model=models["flag"], n_estimators=8, callbacks=[look]
                ).ensemble.rounds
            )
            == 11
        )
        wait_until(lambda: not bars())


def test_an_asynchronous_client_works_from_a_thread_and_says_so(table, models):
    async def run():
        addresses = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
        addresses |= {"host": "127.0.0.1", "protocol": "tcp", "worker_dashboard_address": "127.0.0.1:0"}
        async with (
            LocalCluster(n_workers=1, processes=False, asynchronous=True, **addresses) as cluster,
            Client(cluster, asynchronous=True) as client,
        ):
            for given in (client, cluster, None):
                with pytest.raises(dboost.ClusterError, match=r"asyncio\.to_thread"):
                    fit(table, client=given)
            return await asyncio.to_thread(fit, table, client=client)

    assert text_of(asyncio.run(run())) == text_of(models["flag"])


def test_a_blocked_handler_is_one_clear_error(table):
    with threaded_cluster(1) as client:
        scheduler, (worker,) = client.cluster.scheduler, client.cluster.workers.values()
        for role, server, handlers in (
            ("scheduler", scheduler, ["run_function", "register_scheduler_plugin", "dboost_call"]),
            ("worker", worker, ["run", "dboost_call", "dboost_channel"]),
        ):
            for handler in handlers:
                server.blocked_handlers = [handler]
                with pytest.raises(
                    dboost.ClusterError, match=rf"the {role}.* blocks {handler}\. .*{role}\.blocked"
                ):
                    fit(table, client=client)
            server.blocked_handlers = ["upload_file"]
        assert fit(table, client=client).best_iteration == 8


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
