"""Sources, models and predictions on S3, which moto serves on loopback."""

import json
import logging
import os
import subprocess
import sys
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs
from moto.moto_server.werkzeug_app import DomainDispatcherApplication
from moto.server import ThreadedMotoServer

import dboost
from dboost.params import RuntimeParams
from dboost.storage.sources import open_source
from dboost.training.protocol.source import ReadLimits
from tests.files import arrays_of, write_parquet, write_uneven_files, write_zarr
from tests.settings import PLAIN
from tests.storage.sources.reading import read_all
from tests.tables import features_and

KEY, SECRET = "dummy-key-0451", "dummy-secret-0451"
SETTINGS = PLAIN | features_and("flag")
# With these, the AWS library asks no metadata service and reads none of the user's settings.
SEALED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.fixture(scope="module")
def options():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SEALED.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        }
        server.stop()


@pytest.fixture(scope="module")
def bucket(options, table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    write_uneven_files(table, folder / "files")
    write_zarr(arrays_of(table), folder / "table.zarr", 3)
    filesystem = fsspec.filesystem("s3", skip_instance_cache=True, **options)
    filesystem.mkdir("bucket")
    filesystem.put(f"{folder}/", "bucket", recursive=True)
    return filesystem


@pytest.fixture(scope="module")
def local_model(table, tmp_path_factory):
    return dboost.train(write_parquet(table, tmp_path_factory.mktemp("local") / "table.parquet"), **SETTINGS)


@pytest.fixture(params=["in process", "on workers"])
def running(request, options, bucket):
    if request.param == "in process":
        return {"storage_options": options}
    client = request.getfixturevalue("two_workers")
    client.run(lambda variables: __import__("os").environ.update(variables), SEALED)
    client.run_on_scheduler(lambda variables: __import__("os").environ.update(variables), SEALED)
    return {"storage_options": options, "client": client}


def assert_no_credentials(*texts):
    assert not [text for text in map(str, texts) if KEY in text or SECRET in text]


@pytest.mark.parametrize("name", ["files", "table.zarr"])
def test_s3_gives_the_model_of_local_parquet(name, running, local_model, table):
    model = dboost.train(f"s3://bucket/{name}", **SETTINGS, **running)
    np.testing.assert_array_equal(model.predict_raw(table), local_model.predict_raw(table))


def test_models_and_predictions_go_to_s3(running, options, bucket, local_model, table):
    local_model.save("s3://bucket/model.json", options)
    assert dboost.predict(
        "s3://bucket/model.json", "s3://bucket/files", "s3://bucket/scores", keep="id", **running
    )
    bucket.invalidate_cache()
    scores = pq.read_table("bucket/scores", filesystem=bucket)
    assert scores["id"].equals(table["id"])
    assert (
        scores["prediction"].to_pylist()
        == local_model.predict("s3://bucket/files", storage_options=options).tolist()
    )
    assert not [path for path in bucket.find("bucket") if "partial" in path]


def test_only_the_needed_columns_are_fetched(options, bucket, tmp_path, monkeypatch):
    columns = np.random.default_rng(0).random((20, 30_000))
    path = write_parquet(pa.table(list(columns), [f"x{index}" for index in range(20)]), tmp_path / "wide")
    bucket.put_file(path, "bucket/wide")
    fetched, call = [], s3fs.S3FileSystem._call_s3

    async def counting(self, method, *arguments, **keywords):
        reply = await call(self, method, *arguments, **keywords)
        fetched.append(reply["ContentLength"] if method == "get_object" else 0)
        return reply

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counting)
    list(open_source("s3://bucket/wide", options).read(["x7"], ReadLimits()))
    assert columns[7].nbytes < sum(fetched) < path.stat().st_size / 8


@pytest.fixture(scope="module")
def delta_table(bucket, tmp_path_factory):
    """Its current rows, 2 and 3, come from a checkpoint and a later commit."""
    deltalake, folder = pytest.importorskip("deltalake"), tmp_path_factory.mktemp("delta")
    for value, mode in enumerate(["error", "append", "overwrite", "append"]):
        deltalake.write_deltalake(folder, pa.table({"x": [value]}), mode=mode)
        if mode == "overwrite":
            deltalake.DeltaTable(folder).create_checkpoint()
    bucket.put(f"{folder}/", "bucket/delta", recursive=True, ACL="public-read")
    return "s3://bucket/delta"


@pytest.mark.parametrize(
    ("given", "signer"),
    [
        ({"profile": "work"}, "work-key"),
        ({"anon": True}, ""),
        ({"username": KEY, "password": SECRET}, KEY),
        ({}, "ambient-key"),
    ],
)
def test_delta_signs_every_request_as_the_user_asks(
    given, signer, delta_table, options, tmp_path, monkeypatch
):
    (file := tmp_path / "keys").write_text(
        "[work]\naws_access_key_id=work-key\naws_secret_access_key=dummy\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    signers, serve = set(), DomainDispatcherApplication.__call__

    def recording(self, request, respond):
        signers.add(request.get("HTTP_AUTHORIZATION", "").partition("Credential=")[2].partition("/")[0])
        return serve(self, request, respond)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", recording)
    source = open_source(delta_table, {"endpoint_url": options["endpoint_url"], **given})
    assert sorted(x for batch in source.read(["x"], ReadLimits()) for x in batch["x"].to_pylist()) == [2, 3]
    assert signers == {signer}


def test_outputs_stay_apart_from_data_on_s3(options, bucket, local_model):
    for out in ("s3://bucket/files/scores", "s3a://bucket/files", "s3://bucket"):
        with pytest.raises(dboost.StorageError, match="s3://bucket/files"):
            dboost.predict(local_model, "s3://bucket/files", out, overwrite=True, storage_options=options)


def test_a_whole_bucket_takes_predictions(options, bucket, local_model, table):
    bucket.mkdir("scores")
    for rows in (20, 10):
        dboost.predict(local_model, table[:rows], "s3://scores", storage_options=options)
    bucket.invalidate_cache()
    marker, file = bucket.find("scores")
    assert (marker, len(pq.read_table(file, filesystem=bucket))) == ("scores/_SUCCESS", 10)


def test_a_replaced_object_is_noticed(options, bucket, tmp_path):
    def upload(value):
        bucket.put_file(write_parquet(pa.table({"x": [value]}), tmp_path / "file"), "bucket/changing/file")
        return open_source("s3://bucket/changing", options)

    first, second = upload(1), upload(2)
    assert first.fingerprint != second.fingerprint
    with pytest.raises(dboost.DataError, match="s3://bucket/changing/file has changed"):
        list(first.read(["x"], ReadLimits()))


def upload(bucket, key, values, **details):
    """Write behind the back of every file system in this process, as another job does."""
    content = b""
    if values:
        pq.write_table(pa.table({"x": values}), sink := pa.BufferOutputStream())
        content = sink.getvalue().to_pybytes()
    bucket.call_s3("put_object", Bucket="bucket", Key=key, Body=content, **details)


def test_brackets_in_keys_are_no_wildcards(options, bucket, local_model, table):
    for key, value in {"run[1]/a[0].parquet": 1, "run[1]/b.parquet": 2, "run1/a0.parquet": 9}.items():
        upload(bucket, key, [value])
    for name in ("run[1]", "run[1]/*.parquet", "run[1]/**", "run[1]/[ab]*"):
        assert read_all(open_source(f"s3://bucket/{name}", options)) == {"x": [1, 2]}
    assert read_all(open_source("s3://bucket/run[0-9]/*", options)) == {"x": [9]}
    for rows in (20, 10):
        dboost.predict(local_model, table[:rows], "s3://bucket/run[1]/out[a]", storage_options=options)
    assert open_source("s3://bucket/run[1]/out[a]", options).rows == 10
    assert len(bucket.find("bucket/run[1]")) == 4


def test_folder_markers_are_not_data(options, bucket, local_model, table):
    for marker in ("", "/", "/k=1/", "/k=1", "/k=2_$folder$", "/k=3/"):
        upload(bucket, f"marked{marker}", [])
    upload(bucket, "marked/k=4", [], ContentType="application/x-directory")
    for value in (1, 2):
        upload(bucket, f"marked/k={value}/part", [value])
    for name in ("marked", "marked/", "marked/*", "marked/*/*", "marked/**", "marked/**/*"):
        assert read_all(open_source(f"s3://bucket/{name}", options)) == {"x": [1, 2], "k": [1, 2]}
    upload(bucket, "marked/k=5/cut-short", [])
    with pytest.raises(dboost.DataError, match="cut-short"):
        open_source("s3://bucket/marked", options)
    upload(bucket, "marked-out", [], ContentType="application/x-directory")
    assert dboost.predict(local_model, table[:5], "s3://bucket/marked-out", storage_options=options) == 5


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_zarr_store_may_have_markers_and_may_grow(options, bucket, tmp_path, caplog):
    caplog.set_level(logging.INFO, "dboost")  # Counting the absent chunks lists them all.
    for columns in ({"a": np.zeros(3)}, {"a": np.ones(3), "b": np.arange(3)}):
        for file in write_zarr(columns, tmp_path / "z", 3).rglob("*"):
            key = f"grows[1].zarr/{file.relative_to(tmp_path / 'z')}" + "/" * file.is_dir()
            bucket.call_s3(
                "put_object", Bucket="bucket", Key=key, Body=b"" if file.is_dir() else file.read_bytes()
            )
        for marker in ("/", "/a_$folder$"):
            upload(bucket, f"grows[1].zarr{marker}", [])
        found = read_all(open_source("s3://bucket/grows[1].zarr", options))
        assert found == {name: values.tolist() for name, values in columns.items()}


def test_an_earlier_listing_hides_no_change(options, bucket):
    upload(bucket, "nightly/a", [1])
    for name, values in (("a", [2] * 500), ("b", [3])):
        open_source("s3://bucket/nightly", options)
        fsspec.filesystem("s3", **options).ls("bucket/nightly")
        upload(bucket, f"nightly/{name}", values)
        assert read_all(open_source(f"s3://bucket/nightly/{name}", options)) == {"x": values}


@pytest.mark.parametrize("name", ["files/part-*", "fil*/*", "table.zarr"])
def test_every_request_may_fail_once(name, options, bucket, table, monkeypatch):
    failed, serve = set(), DomainDispatcherApplication.__call__

    def failing(self, request, respond):
        if (key := (request["REQUEST_METHOD"], request["REQUEST_URI"], request.get("HTTP_RANGE"))) in failed:
            return serve(self, request, respond)
        failed.add(key)
        respond("503 Service Unavailable", [("Content-Length", "0")])
        return []

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", failing)
    monkeypatch.setattr("dboost.storage.remote.retries._FIRST_PAUSE", 0.001, raising=False)
    impatient = options | {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    assert read_all(open_source(f"s3://bucket/{name}", impatient), ["id"]) == {"id": table["id"].to_pylist()}


def test_credentials_are_in_no_model_log_or_repr(options, bucket, caplog):
    caplog.set_level(logging.DEBUG, "dboost")
    source = open_source("s3://bucket/files", options)
    model = dboost.train(source, **SETTINGS, storage_options=options)
    model.save("s3://bucket/clean.json", options)
    saved = bucket.cat_file("bucket/clean.json")
    assert_no_credentials(
        saved, model.parameters, caplog.text, source, source.parts, RuntimeParams(storage_options=options)
    )


@pytest.mark.parametrize("wrong", [{}, {"no_such_option": SECRET}, {"config_kwargs": {"retries": SECRET}}])
def test_failures_are_ours_and_hold_no_credentials(wrong, options, local_model, table):
    url, given = "s3://absent/thing", {"storage_options": options | wrong}
    for attempt in (
        lambda: dboost.train(url, "flag", **given),
        lambda: dboost.load(url, **given),
        lambda: local_model.save(url, **given),
        lambda: dboost.predict(local_model, table, url, **given),
    ):
        with pytest.raises(dboost.DBoostError, match=url) as caught:
            attempt()
        assert_no_credentials(*traceback.format_exception(caught.value))


@pytest.mark.parametrize(("cut", "status"), [(None, 0), (-1, 2)], ids=["JSON", "broken JSON"])
def test_the_command_line_shows_no_credentials(cut, status, options, bucket):
    command = [
        sys.executable,
        "-m",
        "dboost",
        "train",
        "s3://bucket/files",
        "--target=flag",
        "--n-estimators=2",
    ]
    command += ["--out=s3://bucket/typed.json", "--json", "--storage-options", json.dumps(options)[:cut]]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == status, finished.stderr
    assert_no_credentials(finished.stdout, finished.stderr)


def test_a_missing_package_gives_the_install_command(options, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(dboost.DataError, match=r'pip install "\.\[s3\]"'):
        dboost.load("s3://bucket/model.json", options)
