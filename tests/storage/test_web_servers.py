"""Data and models on web servers, which list folders in several ways and sometimes fail."""

import shutil
import ssl
import threading
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import xarray
import zarr
from distributed import Security

import dboost
from dboost.storage.locations import Location
from dboost.storage.remote import retries
from dboost.storage.sources import open_source
from tests.disturbing import fit, text_of
from tests.files import write_parquet
from tests.storage.sources.reading import read_all, write

COLUMNS = {"http code": np.arange(40), "50% #1": np.repeat([0.0, 1.5], 20)}
EXPECTED = {name: values.tolist() for name, values in COLUMNS.items()}


class Handler(SimpleHTTPRequestHandler):
    """Serves ranges, and indexes like Apache's. `server.fault` may give a status, "busy", "drop" or "cut"."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, path = self.server, Path(self.translate_path(self.path))
        server.requests[key := (self.command, self.path, self.headers["Range"])] += 1
        fault = server.fault(key, server.requests[key])
        if fault == "drop":
            return None
        if fault == "busy":
            return self.reply(429, b"", {"Retry-After": "7"})
        if isinstance(fault, int) or not (path.is_file() or (path.is_dir() and server.lists)):
            return self.send_error(fault if isinstance(fault, int) else server.absent)
        if path.is_dir() and not self.path.endswith("/"):
            return self.reply(301, b"", {"Location": f"{self.path}/"})
        if path.is_dir():
            names = [quote(x.name) + "/" * x.is_dir() for x in path.iterdir() if x.name[0] != "."]
            page = "".join(f'<a href="{x}">a</a>' for x in ["?C=N;O=D", "../", "/", *names])
            return self.reply(200, page.encode(), {"Content-Type": "text/html"})
        content, status = path.read_bytes(), 200
        if self.headers["Range"] and server.knows_ranges:
            start, last = self.headers["Range"].removeprefix("bytes=").split("-")
            content = content[int(start) : int(last or len(content)) + 1] if start else content[-int(last) :]
            status = 206
        return self.reply(status, content, {"ETag": str(path.stat().st_mtime_ns)}, fault == "cut")

    do_HEAD = do_GET

    def reply(self, status, content, headers, is_cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(content[: len(content) // 2] if is_cut else content)


class Server(ThreadingHTTPServer):
    request_queue_size = 128
    lists, knows_ranges, absent = True, True, 404

    def fault(self, request, count):
        return None


@contextmanager
def serving(folder, tls=None):
    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.requests, server.url = Counter(), f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE", 0.001)
    with serving(tmp_path) as server:
        yield server


def write_store(path, zarr_format, is_consolidated=True):
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, values in COLUMNS.items():
        group.create_array(name, data=values, chunks=(10,), shards=(20,) if zarr_format == 3 else None)
    if is_consolidated:
        with warnings.catch_warnings(action="ignore"):  # Format 3 does not specify it yet.
            zarr.consolidate_metadata(path)
    return group


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("lists", [True, False])
def test_zarr_is_read_with_or_without_index_pages(lists, zarr_format, server, tmp_path):
    group = write_store(tmp_path / "a.zarr", zarr_format, is_consolidated=not lists)
    server.lists = server.knows_ranges = lists
    source = open_source(f"{server.url}/a.zarr")
    assert read_all(source) == EXPECTED
    assert read_all(source.slice(3, 7), ["http code"]) == {"http code": [3, 4, 5, 6]}
    assert read_all(open_source(f"{server.url}/a.zarr/http%20code/")) == {"x0": EXPECTED["http code"]}
    for name in COLUMNS:
        group[name].append(np.ones(5))
    assert open_source(f"{server.url}/a.zarr/").rows == 45
    with pytest.raises(dboost.DataError, match="has changed"):
        read_all(source)


def test_xarray_and_zip_files_on_a_server_that_forbids_what_it_lacks(server, tmp_path):
    xarray.Dataset({"a": ("row", [1.0, np.nan])}).to_zarr(tmp_path / "x", zarr_format=2)
    shutil.make_archive(str(tmp_path / "x"), "zip", tmp_path / "x")
    server.lists, server.absent = False, 403
    for name in ("x", "x.zip"):
        np.testing.assert_array_equal(read_all(open_source(f"{server.url}/{name}"))["a"], [1, np.nan])
    with pytest.raises(dboost.DataError, match="403"):
        open_source(f"{server.url}/y.parquet")


def test_arrays_that_cannot_be_found_are_an_error_with_the_way_out(server, tmp_path):
    write_store(tmp_path / "a.zarr", 3, is_consolidated=False)
    server.lists = False
    with pytest.raises(dboost.DataError, match="consolidate_metadata"):
        open_source(f"{server.url}/a.zarr")


def test_folders_and_globs_follow_index_pages(server, tmp_path):
    for value in (1, 2):
        write(tmp_path / "data" / f"k={value}" / "http part.parquet", {"x": [value]})
    for name in ("data", "data/", "data/*/*.parquet", "data/**/*.parquet"):
        assert read_all(open_source(f"{server.url}/{name}")) == {"x": [1, 2], "k": [1, 2]}
    write(tmp_path / "data" / "k=a%2Fb" / "part", {"x": [3]})
    with pytest.raises(dboost.DataError, match="partition folder"):
        open_source(f"{server.url}/data")


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut"])
def test_every_request_may_fail_twice(fault, server, tmp_path):
    values = np.random.default_rng(0).random(40_000).tolist()
    write(tmp_path / "data" / "k=1" / "large.parquet", {"x": values})
    write(tmp_path / "data" / "k=2" / "tiny.parquet", {"x": [7.0]})
    write_store(tmp_path / "a.zarr", 3)
    server.fault = lambda request, count: fault if count <= 2 else None
    assert read_all(open_source(f"{server.url}/data/*/*.parquet"), ["x"]) == {"x": [*values, 7.0]}
    assert read_all(open_source(f"{server.url}/a.zarr")) == EXPECTED


def test_workers_retry_too(server, cluster, table, models, tmp_path):
    write_parquet(table, tmp_path / "a.parquet", row_group_size=2000)
    models["flag"].save(tmp_path / "model.json")
    server.fault = lambda request, count: 503 if request[0] == "GET" and count % 2 else None
    model = fit(f"{server.url}/a.parquet", client=cluster.client)
    assert text_of(model) == text_of(dboost.load(f"{server.url}/model.json")) == text_of(models["flag"])


def test_an_outage_is_named_and_never_read_as_absent_chunks(server, tmp_path, monkeypatch):
    write_store(tmp_path / "a.zarr", 3)
    source = open_source(f"{server.url}/a.zarr")
    monkeypatch.setattr(retries, "_PATIENCE", 0.1)
    server.fault = lambda request, count: 503 if "/c/" in request[1] else None
    with pytest.raises(
        dboost.DataError, match=r"Cannot read http://.*a\.zarr: 503.* failed \d+ times in 0 s\.$"
    ):
        read_all(source.slice(3, 7))


def test_pauses_grow_and_a_lasting_failure_gets_none(server, tmp_path, monkeypatch):
    (tmp_path / "file").write_bytes(b"content")
    pauses = []
    monkeypatch.setattr(retries, "time", type("Clock", (), {"sleep": pauses.append, "monotonic": lambda: 1}))
    with pytest.raises(dboost.DataError, match="does not exist"):
        open_source(f"{server.url}/absent")
    assert not pauses
    server.fault = lambda request, count: 500 if count <= 5 else None
    assert Location.parse(f"{server.url}/file", None).read_bytes() == b"content"
    assert len(pauses) == 5
    assert pauses == sorted(pauses)
    server.fault = lambda request, count: "busy" if count == 7 else None
    assert Location.parse(f"{server.url}/file", None).read_bytes() == b"content"
    assert pauses[5:] == [7]


def test_a_server_that_never_answered_is_soon_given_up(server, monkeypatch):
    monkeypatch.setattr(retries, "_PATIENCE_WITH_A_STRANGER", 0.05)
    server.fault = lambda request, count: "drop"
    with pytest.raises(dboost.DataError, match=r"a\.parquet: .* failed \d+ times in \d s"):
        open_source(f"{server.url}/a.parquet")


def test_a_download_of_unknown_size_goes_on_where_it_broke_off(server, tmp_path):
    (tmp_path / "file").write_bytes(content := np.random.default_rng(0).bytes(1_000_000))
    server.fault = lambda request, count: "cut" if request[0] == "GET" and count == 1 else None
    # With no block size, fsspec streams the file as it does one of unknown size.
    with Location.parse(f"{server.url}/file", {"block_size": 0}).open() as file:
        assert b"".join(iter(partial(file.read, 10_000), b"")) == content
    assert server.requests["GET", "/file", None] == 2


def test_a_file_that_is_replaced_between_tries_is_not_spliced(server, tmp_path):
    (tmp_path / "file").write_bytes(b"old" * 10)
    with Location.parse(f"{server.url}/file", None).open() as file:
        assert file.read(3) == b"old"
        (tmp_path / "file").write_bytes(b"newer" * 10)
        server.fault = lambda request, count: 503 if request[2] and count == 1 else None
        with pytest.raises(OSError, match="replaced"):
            file.read(3)


def test_https(tmp_path):
    security, tls = Security.temporary(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "_key").write_text(security.tls_scheduler_key + security.tls_scheduler_cert)
    tls.load_cert_chain(tmp_path / "_key")
    write(tmp_path / "a.parquet", {"x": [1]})
    write_store(tmp_path / "a.zarr", 2)
    with serving(tmp_path, tls) as server:
        assert read_all(open_source(f"{server.url}/a.parquet?token=secret", {"ssl": False})) == {"x": [1]}
        assert read_all(open_source(f"{server.url}/a.zarr", {"ssl": False})) == EXPECTED
