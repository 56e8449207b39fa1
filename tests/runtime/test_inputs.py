"""Dask collections are computed once, can be read anywhere, outlive a worker, and leave nothing behind."""

import os
import subprocess
import sys
import time
import uuid

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_client

import dboost
from dboost.errors import DataError
from dboost.params import RuntimeParams
from dboost.runtime.session import Session
from dboost.storage.sources import Beside, NamedArray
from dboost.training.protocol.source import ReadLimits
from faults.cluster import wait_until
from tests.conftest import cluster_client
from tests.files import write_parquet
from tests.settings import PLAIN
from tests.storage.sources.reading import columns_of, read_all
from tests.tables import FEATURES, features_and


@pytest.fixture(params=[None, "two_workers"])
def client(request):
    return request.param and request.getfixturevalue(request.param)


def inputs_in(folder, client):
    return Session(client, RuntimeParams(cache_dir=str(folder)))


def open_files_in(folder, client):
    def count():
        targets = [os.path.realpath(f"/dev/fd/{handle}") for handle in os.listdir("/dev/fd")]
        return sum(target.startswith(str(folder)) for target in targets)

    return sum(client.run(count).values()) if client else count()


def wait_until_empty(folder, client):
    while open_files_in(folder, client):
        time.sleep(0.02)


def read_on_workers(client, source, name):
    wait_until(lambda: all(client.run(lambda dask_worker: "dboost" in dask_worker.plugins).values()))

    def read():
        return [value for batch in source.read([name], ReadLimits()) for value in batch[name].to_pylist()]

    async def on_a_thread():
        import asyncio

        return await asyncio.to_thread(read)

    return list(client.run(on_a_thread).values())


def test_a_frame_is_computed_once_and_gives_the_model_of_parquet(client, table, tmp_path):
    (calls := tmp_path / "calls").mkdir()
    frame, bounds = table.to_pandas(), [0, 7, 7, 2500, 6000]

    def partition(index):
        (calls / uuid.uuid4().hex).touch()
        return frame[bounds[index] : bounds[index + 1]].astype({"colour": "category"})

    lazy = dd.from_map(partition, range(4), meta=frame[:0].astype({"colour": "category"}))
    with inputs_in(tmp_path / "cache", client) as inputs:
        source = inputs.open(Beside(lazy[FEATURES], {"flag": lazy["flag"]}))
        model = dboost.train(source, target="flag", client=client, **PLAIN)
        assert not os.listdir(tmp_path / "cache")  # With no names, the files cannot outlive a crash.
    expected = dboost.train(write_parquet(table, tmp_path / "one.parquet"), **features_and("flag"), **PLAIN)
    np.testing.assert_array_equal(model.predict_raw(table), expected.predict_raw(table))
    assert len(os.listdir(calls)) == 4
    wait_until_empty(tmp_path / "cache", client)


def test_partitions_may_differ_and_the_index_is_no_feature(client, tmp_path):
    parts = [pd.DataFrame({"a": values}).rename_axis("key") for values in ([1, 2], [0.5])]
    lazy = dd.from_map(lambda index: parts[index], range(2), meta=parts[0][:0], enforce_metadata=False)
    with inputs_in(tmp_path, client) as inputs:
        source = inputs.open(lazy)
        assert read_all(source, ["a"]) == {"a": [1, 2, 0.5]}
        assert columns_of(source)["key"].left_out
        assert source.locate(2) == "row 0 of partition 1 of the Dask DataFrame"
        assert read_all(inputs.open(lazy["a"])) == {"a": [1, 2, 0.5]}


def test_arrays_align_by_row_number_however_they_are_chunked(client, tmp_path):
    matrix = np.arange(450_000.0).reshape(-1, 3)
    array = da.from_array(matrix, (100_000, 2))
    features, labels = array[array[:, 0] >= 30], da.from_array(matrix[10:, 0], 40_000)
    with inputs_in(tmp_path, client) as inputs:
        source = inputs.open(Beside(NamedArray(features, ["a", "b", "c"]), {"y": labels}))
        found = read_all(source.slice(60_000, 110_000), ["y", "c"], ReadLimits(batch_rows=999))
        assert found == {"y": list(matrix[60_010:110_010, 0]), "c": list(matrix[60_010:110_010, 2])}
        with pytest.raises(DataError, match=r"149,990 rows .* but 2 in"):
            inputs.open(Beside(features, {"y": [1, 2]}))
        with pytest.raises(DataError, match="shape"):
            inputs.open(da.zeros((2, 2, 2)))


def test_files_go_with_their_client(two_workers, tmp_path):
    with Client(two_workers.scheduler.address, set_as_default=False) as visitor:
        inputs = inputs_in(tmp_path, visitor)
        inputs.open(da.arange(100, chunks=25))
        assert open_files_in(tmp_path, two_workers) or sys.platform != "linux"
    wait_until_empty(tmp_path, two_workers)


def test_a_task_can_spool_on_a_full_cluster(one_worker):
    def spool(_):
        with Session(get_client, RuntimeParams()) as inputs:
            return inputs.open(da.arange(100, chunks=25)).rows

    assert one_worker.gather(one_worker.map(spool, range(2))) == [100, 100]


def test_lost_partitions_are_computed_again_and_checked():
    expected = list(range(800))
    with cluster_client(workers=2, threads=1) as client, Session(client, RuntimeParams()) as inputs:
        steady = inputs.open(da.arange(800, chunks=100))
        fickle = inputs.open(da.zeros(800, chunks=100).map_blocks(lambda block: block + os.getpid()))
        assert read_on_workers(client, steady, "x0") == [expected] * 2

        victim, process = client.run(os.getpid).popitem()
        os.kill(process, 9)
        assert read_all(steady) == {"x0": expected}
        with pytest.raises(DataError, match="again gave other values"):
            read_all(fickle)

        client.wait_for_workers(2)
        retiring = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
        assert retiring != victim
        client.retire_workers([retiring])
        assert read_on_workers(client, steady, "x0") == [expected]


def test_working_in_process_does_not_import_distributed():
    script = """
import sys, dask.array
from dboost.params import RuntimeParams
from dboost.runtime.session import Session

with Session(None, RuntimeParams()) as inputs:
    assert inputs.open(dask.array.ones((10, 2), chunks=3)).rows == 10
assert "distributed" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
