"""The paths that only macOS or Windows take, run here by taking away what only Linux has."""

import errno
import os
import signal
import socket
import subprocess
import sys

import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem

import dboost
from dboost.api.signals import catching_sigterm
from dboost.storage.locations import Location
from dboost.storage.outputs.footprint import Footprint
from dboost.storage.sources.core import column_blocks
from tests.disturbing import SPILLED, fit, text_of
from tests.threaded import threaded_cluster


def test_a_spilled_fit_and_its_outputs_need_no_unix_calls(table, models, tmp_path, monkeypatch):
    for name in ("preadv", "pwrite", "posix_fadvise", "chown"):
        monkeypatch.delattr(os, name, raising=False)
    for name in ("MSG_WAITALL", "TCP_USER_TIMEOUT"):
        monkeypatch.delattr(socket, name, raising=False)
    assert text_of(fit(table, cache_dir=tmp_path, n_threads=2, **SPILLED)) == text_of(models["flag"])
    with threaded_cluster(2) as client:
        assert text_of(fit(table, client=client, cache_dir=tmp_path, **SPILLED)) == text_of(models["flag"])
    for target in ("amount", "flag"):
        models[target].save(tmp_path / "model.json")
        assert dboost.predict(models[target], table, tmp_path / "scores") == len(table)
    assert text_of(dboost.load(tmp_path / "model.json")) == text_of(models["flag"])


def test_no_module_imports_one_that_only_unix_has():
    program = (
        "import sys, psutil, distributed, pyarrow, numba\n"
        "sys.modules.update(dict.fromkeys(['resource', 'fcntl', 'pwd', 'grp', 'termios']))\n"
        "import dboost.cli, dboost.api.training, dboost.api.streamed_prediction, dboost.runtime.cluster.runner"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_blocks_of_columns_need_no_path_to_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr(column_blocks, "_HAS_DESCRIPTOR_PATHS", False)
    table = pa.table({name: range(index, index + 50_000) for index, name in enumerate("abc")})
    blocks = [iter(table.select([name]).to_batches(7000)) for name in "abc"]
    assert pa.Table.from_batches(column_blocks.read_blocks(blocks, str(tmp_path))).equals(table)
    assert not os.listdir(tmp_path)


def test_paths_may_have_backslashes_and_drives(tmp_path, monkeypatch):
    out = Location.parse(str(tmp_path), None)
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        file = Location(LocalFileSystem(), r"C:\data\a.parquet")
        assert (file.base_name, file.parent.path, file.parent.parent.path) == ("a.parquet", "C:/data", "C:/")
        assert file.parent.parent.child("data") == file.parent
        with pytest.raises(dboost.StorageError, match="would remove"):
            Footprint([f"{tmp_path}\\a.parquet"]).check_output(out)


def test_saving_waits_for_a_reader_that_holds_the_old_file(models, tmp_path, monkeypatch):
    def held_once(*_):
        monkeypatch.undo()
        error = PermissionError(errno.EACCES, "The file is in use")
        error.winerror = 32
        raise error

    monkeypatch.setattr(os, "replace", held_once)
    models["flag"].save(tmp_path / "model.json")
    assert text_of(dboost.load(tmp_path / "model.json")) == text_of(models["flag"])


def test_ctrl_break_ends_a_job_in_order(monkeypatch):
    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR2, raising=False)
    with pytest.raises(SystemExit) as caught, catching_sigterm():
        assert signal.getsignal(signal.SIGBREAK) != signal.SIG_DFL
        signal.raise_signal(signal.SIGBREAK)
    assert (caught.value.code, signal.getsignal(signal.SIGBREAK)) == (128 + signal.SIGBREAK, signal.SIG_DFL)
