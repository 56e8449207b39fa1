"""The channels between threads, and the rounds that run ahead of the caller."""

import gc
import socket
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from unittest.mock import patch

import numpy as np
import pyarrow.csv
import pytest

from dboost.runtime.cluster import channel, hosted_shard, spool_files
from dboost.runtime.cluster.coordinator import Coordinator
from dboost.runtime.cluster.transport import PeerGoneError, pack, unpack
from dboost.training.reducer.histogram_pool import HistogramPool
from dboost.training.reducer.reducer import Reducer
from dboost.training.worker.requests import HistogramCapacity
from faults.cluster import wait_until
from faults.remains import remains
from tests.disturbing import at_round, fit, text_of
from tests.threaded import threaded_cluster


def test_arrays_of_any_size_arrive_whole_and_writable():
    arrays = [np.arange(size) for size in (0, 5, 2**12, 2**20)]
    near, far = map(channel.SocketChannel, socket.socketpair())
    with ThreadPoolExecutor(1) as thread:
        thread.submit(near.send, pack(arrays))
        received = unpack(far.receive())
    assert all(
        np.array_equal(*both) and both[0].flags.writeable for both in zip(received, arrays, strict=True)
    )


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Only Linux has this timeout.")
def test_a_reply_may_wait_unread_past_the_connections_timeout():
    with socket.create_server(("127.0.0.1", 0)) as server:
        ends = socket.create_connection(server.getsockname()), server.accept()[0]
    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 100)
    (near, far), array = map(channel.SocketChannel, ends), np.arange(2**22)
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(near.send, pack(array))
        assert not wait([sending], timeout=1.5).done
        assert np.array_equal(unpack(far.receive()), array)


@pytest.mark.parametrize("closed", [0, 1])
def test_closing_either_end_wakes_the_receiver(closed):
    ends = [channel.SocketChannel(end) for end in socket.socketpair()]
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(ends[0].receive)
        ends[closed].close()
        assert isinstance(waiting.exception(30), PeerGoneError)


@pytest.mark.parametrize(
    ("protocol", "kind"), [("tls", "SSLSocket"), ("inproc", "LoopChannel"), ("ws", "LoopChannel")]
)
def test_the_merging_tree_works_on_each_transport(protocol, kind, table, models, caplog):
    made, make = [], channel._channel_over

    def noting(connection):
        made.append(make(connection))
        return made[-1]

    with (
        threaded_cluster(5, protocol=protocol) as client,
        patch.object(channel, "_channel_over", noting),
    ):
        assert text_of(fit(table, client=client)) == text_of(models["flag"])
    assert [type(getattr(end, "_socket", end)).__name__ for end in made] == [kind] * 10
    assert "worker" not in "".join(x.message for x in caplog.records if x.name == "dboost")


def test_workers_that_cannot_reach_each_other_try_once(table, models, caplog):
    attempts = []

    async def refuse(*arguments):
        attempts.append(arguments)
        raise PeerGoneError("There is no connection.")

    with threaded_cluster(5) as client, patch.object(hosted_shard, "dial", refuse):
        assert text_of(fit(table, client=client)) == text_of(models["flag"])
    assert len(attempts) == 1
    assert caplog.text.count("cannot reach each other") == 1


def test_spooled_rows_of_an_unreachable_worker_come_through_the_scheduler(cluster, table, tmp_path, caplog):
    def cut_off():
        class Unreachable:
            address = "another worker"

            async def dboost_call(self, **message):
                raise ConnectionRefusedError

        spool_files.peer_at = lambda *_: Unreachable()

    pyarrow.csv.write_csv(table, path := tmp_path / "table.csv")
    cluster.client.run(cut_off)
    try:
        assert text_of(fit(path, client=cluster.client)) == text_of(fit(path))
    finally:
        cluster.resize(0)
    assert caplog.text.count("cannot reach each other") == 1


def counting_rounds(grown, fatal=None):
    boost = Reducer.boost

    def counted(reducer, is_last):
        if len(grown) == fatal:
            raise ZeroDivisionError
        grown.append(is_last)
        return boost(reducer, is_last)

    return patch.object(Reducer, "boost", counted)


def test_the_reducer_runs_ahead_and_stops_early_by_itself(cluster, table):
    settings = {"n_estimators": 200, "learning_rate": 1.0, "early_stopping_rounds": 2}
    expected, grown = fit(table, **settings), []
    rounds = len(expected.ensemble.rounds)

    def slow_caller(metrics):
        wait_until(lambda: len(grown) >= rounds, 30)
        return ""

    with counting_rounds(grown), patch("dboost.training.driver.fit.describe", slow_caller):
        assert text_of(fit(table, client=cluster.client, **settings)) == text_of(expected)
    assert 2 < len(grown) == rounds < 200


def test_the_rounds_before_an_error_reach_the_checkpoint(cluster, table, models, tmp_path, caplog):
    with counting_rounds([], fatal=3), pytest.raises(ZeroDivisionError):
        fit(table, client=cluster.client, checkpoint=tmp_path)
    with caplog.at_level("INFO", "dboost"):
        assert text_of(fit(table, checkpoint=tmp_path)) == text_of(models["flag"])
    assert "Resuming after round 3" in caplog.text


def test_an_interrupted_caller_stops_the_reducer(cluster, table, tmp_path):
    with (
        patch("dboost.training.driver.fit.describe", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt) as caught,
    ):
        fit(table, client=cluster.client, n_estimators=10**6)
    assert len(caught.value.model.ensemble.rounds) == 1
    wait_until(lambda: not remains(cluster.client, tmp_path), 30)


def test_a_late_worker_with_less_memory_gets_smaller_passes(cluster, table):
    capacities, passes, ask = [], [], Coordinator.ask

    def watched(coordinator, request):
        reply = ask(coordinator, request)
        if isinstance(request, HistogramCapacity):
            capacities.append(-reply.value)
            passes.append([])
        elif getattr(request, "wanted", None):
            passes[-1].append(len(request.wanted.nodes))
        return reply

    def shrink():
        patch("dboost.training.worker.backends.host.HostBackend.histogram_capacity", lambda _: 2).start()

    def join():
        known = set(cluster.workers.values())
        cluster.resize(3)
        cluster.client.run(shrink, workers=list(set(cluster.workers.values()) - known))
        (job,) = cluster.scheduler.plugins["dboost"].jobs.values()
        wait_until(lambda: len(job.membership.members) == 3)

    try:
        with patch.object(Coordinator, "ask", watched):
            model = fit(table, client=cluster.client, max_depth=5, callbacks=[at_round(2, join)])
    finally:
        cluster.resize(2)
    assert text_of(model) == text_of(fit(table, max_depth=5))
    assert max(passes[0]) > max(passes[-1]) == capacities[-1] == 2


def test_an_ended_job_frees_its_histograms_without_waiting_for_the_garbage_collector(cluster, table):
    pools, search = weakref.WeakSet(), HistogramPool.search
    gc.disable()
    try:
        with patch.object(HistogramPool, "search", lambda *x: pools.add(x[0]) or search(*x)):
            assert fit(table, client=cluster.client, callbacks=[lambda _: not pools]).best_iteration > 1
        wait_until(lambda: not pools, 5)
    finally:
        gc.enable()
