"""Outputs spare what the job reads, keep the permissions of what they replace, and leave nothing behind."""

import errno
import os
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr

import dboost
from dboost.storage.outputs import partials
from dboost.storage.outputs.files import output_location
from dboost.storage.outputs.folders import drafting
from dboost.storage.sources import open_source
from tests.files import contents_of

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "scores", "y"])
FEATURES = FRAME[["a", "scores"]].to_numpy()
PUBLISHED = ["_SUCCESS", "predictions-000000000000000.parquet"]


@pytest.fixture(scope="module")
def model():
    return dboost.train(FRAME, "y", n_estimators=2)


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    FRAME.to_parquet("data/part.parquet")
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def assert_refused(call, *arguments, **keywords):
    before = contents_of(Path.cwd())
    with pytest.raises(dboost.StorageError, match="Choose a"):
        call(*arguments, **keywords)
    assert contents_of(Path.cwd()) == before


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def names_in(folder):
    return sorted(os.listdir(folder))


READERS = {
    "Parquet": lambda: dd.read_parquet("data").assign(a=lambda frame: frame.a + 1),
    "a glob": lambda: dd.read_parquet("data/*.parquet"),
    "Arrow": lambda: dd.read_parquet(os.path.abspath("data/part.parquet"), filesystem="arrow"),
    "CSV": lambda: dd.read_csv("data/*.csv"),
    "from_map": lambda: dd.from_map(pd.read_parquet, [Path("data/part.parquet")]),
    "delayed": lambda: dd.from_delayed([dask.delayed(pd.read_csv)("data/rows.csv")]),
    "a function": lambda: dd.from_map(lambda name: pd.read_csv(f"data/{name}.csv"), ["rows"]),
    "a frame's array": lambda: dd.read_csv("data/rows.csv")[["a", "scores"]].to_dask_array(),
    "Zarr": lambda: da.from_zarr("data/rows.zarr") * 2,
    "a Zarr array": lambda: da.from_array(zarr.open_array("data/rows.zarr")),
    "an open source": lambda: open_source("data/part.parquet"),
    "a memory map": lambda: np.load("data/rows.npy", mmap_mode="r"),
}


@pytest.mark.parametrize("reader", READERS)
def test_overwrite_spares_the_files_behind_lazy_data(reader, model):
    FRAME.to_csv("data/rows.csv")
    np.save("data/rows.npy", FEATURES)
    zarr.create_array("data/rows.zarr", data=FEATURES)
    assert_refused(dboost.predict, model, READERS[reader](), "data", overwrite=True)


def test_a_column_is_not_taken_for_the_folder_of_its_name(model):
    for _ in range(2):
        assert dboost.predict(model, dd.read_parquet("data")[["a", "scores"]], "scores") == len(FRAME)


def test_overwrite_spares_the_model_and_the_cache(model):
    model.save("run/model.json")
    os.symlink("run/model.json", "latest.json")
    for given in ("run/model.json", "latest.json", dboost.load("run/model.json")):
        assert_refused(dboost.predict, given, FRAME, "run", overwrite=True)
    assert_refused(dboost.predict, model, FRAME, "run", overwrite=True, cache_dir="run")


def test_overwrite_spares_every_link_on_the_way_to_the_data(model):
    Path("middle").mkdir()
    os.symlink("../data", "middle/link")
    os.symlink("middle/link", "first")
    for out in ("data", "middle", "first", "first/scores"):
        assert_refused(dboost.predict, model, "first", out, overwrite=True)


@pytest.mark.parametrize(
    ("data", "out"),
    [
        ("data", "data/new"),
        ("data", "data/deep/er"),
        ("data/*", "data/new"),
        ("data/**/*.*", "data/new"),
        ("d*", "dump"),
    ],
)
def test_nothing_is_written_where_the_next_job_would_read_it(data, out, model):
    assert_refused(dboost.predict, model, data, out)
    assert_refused(dboost.prepare, data, "y", keep=out)
    assert_refused(dboost.train, data, "y", checkpoint=out)
    assert_refused(dboost.train, FRAME, "y", valid=data, checkpoint=out)
    assert_refused(dboost.cv, data, "y", checkpoint=out)


def test_nothing_is_written_in_a_folder_that_dask_reads(model):
    assert_refused(dboost.predict, model, dd.read_parquet("data"), "data/_scores")


@pytest.mark.parametrize(
    ("data", "out"),
    [("data", "data/_new"), ("data/*.parquet", "data/new"), ("data/part.parquet", "data/new")],
)
def test_an_output_may_lie_where_the_next_job_does_not_look(data, out, model):
    dboost.predict(model, data, f"{out}-scores")
    dboost.train(data, "y", n_estimators=1, checkpoint=out)
    assert dboost.inspect(data, "y").rows == len(FRAME)


def test_the_working_folder_takes_predictions_and_loses_nothing_else(model, monkeypatch):
    Path("out").mkdir()
    monkeypatch.chdir("out")
    for _ in range(2):
        dboost.predict(model, "../data", ".")
        assert names_in(".") == PUBLISHED
    Path("notes.txt").write_text("mine")
    for out in (".", ".."):
        assert_refused(dboost.predict, model, FRAME, out, overwrite=True)


def test_a_link_stays_and_its_target_is_replaced(model):
    Path("target").mkdir()
    os.symlink("target", "out")
    dboost.predict(model, FRAME, "out")
    assert os.path.islink("out")
    assert names_in("target") == PUBLISHED


@pytest.mark.parametrize("is_known", [True, False])
def test_a_mount_point_is_filled_in_place(is_known, model, monkeypatch):
    (out := Path("out").absolute()).mkdir()
    for name in ("lost+found", "stale"):
        (out / name).mkdir()
    rename = os.rename

    def rename_around_a_mount(source, target):
        if Path(source) == out or (out in Path(source).parents) != (out in Path(target).parents):
            raise OSError(errno.EBUSY if Path(source) == out else errno.EXDEV, "mounted")
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_around_a_mount)
    monkeypatch.setattr(os.path, "ismount", lambda path: is_known and Path(path) == out)
    dboost.predict(model, FRAME, out, overwrite=True)
    assert names_in(out) == sorted([*PUBLISHED, "lost+found"])
    assert names_in(".") == ["data", "out"]
    np.testing.assert_array_equal(pd.read_parquet(out / PUBLISHED[1]).prediction, model.predict(FRAME))


def test_a_failure_in_place_brings_the_old_files_back(model, monkeypatch):
    dboost.predict(model, FRAME[:5], "out")
    monkeypatch.chdir("out")
    before, move = contents_of(Path.cwd()), shutil.move

    def fail_at_the_marker(source, target):
        if source.endswith("final/_SUCCESS"):
            raise OSError(errno.ENOSPC, "full")
        move(source, target)

    monkeypatch.setattr(shutil, "move", fail_at_the_marker)
    with pytest.raises(dboost.StorageError, match="full"):
        dboost.predict(model, FRAME, ".")
    assert contents_of(Path.cwd()) == before


def test_a_name_that_looks_like_a_glob_touches_no_other_folder(model):
    for _ in range(2):
        dboost.predict(model, FRAME, "dat[a]")
    assert (names_in("."), names_in("data")) == (["dat[a]", "data"], ["part.parquet"])


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_file_keeps_its_mode_from_the_first_byte(mode, model, monkeypatch):
    model.save("model.json")
    assert mode_of("model.json") == 0o644
    os.chmod("model.json", mode)
    while_written = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: while_written.append(mode_of(descriptor)))
    model.save("model.json")
    assert [*while_written, mode_of("model.json")] == [mode, mode]


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o700, 0o644), (0o755, 0o600), (0o750, 0o640)])
def test_a_folder_and_its_files_keep_their_modes(folder_mode, file_mode):
    dboost.prepare("data", "y", keep="kept").close()
    for path in Path("kept").iterdir():
        path.chmod(file_mode)
    os.chmod("kept", folder_mode)
    with drafting(output_location("kept", None), "bins") as draft:
        assert not mode_of(draft.folder.path) & 0o044 & ~(folder_mode & file_mode)
    dboost.prepare("data", "y", keep="kept", max_bins=8).close()
    assert mode_of("kept") == folder_mode
    assert set(map(mode_of, Path("kept").iterdir())) == {file_mode}


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root may give files away.")
def test_the_owner_and_group_stay(model):
    for _ in range(2):
        model.save("model.json")
        dboost.predict(model, FRAME, "out")
        owners = {(os.stat(path).st_uid, os.stat(path).st_gid) for path in ("model.json", "out")}
        for path in ("model.json", "out"):
            os.chown(path, 1234, 5678)
    assert owners == {(1234, 5678)}


def test_what_a_killed_run_left_goes_and_a_live_runs_draft_stays(model, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: other.pid)
            folder, file = (
                Path(partials.partial_beside(output_location(x, None)).path) for x in ("out", "m")
            )
        (folder / "final").mkdir(parents=True)
        file.touch()
        dboost.predict(model, FRAME, "out")
        assert folder.exists() and file.exists()
        other.kill()
    dboost.predict(model, FRAME, "out")
    assert names_in(".") == ["data", "out"]


def test_a_draft_from_another_machine_goes_after_a_day_without_life(model, monkeypatch):
    monkeypatch.setattr(partials, "_HEARTBEAT_SECONDS", 0.01)
    long_ago = (time.time() - 2 * 24 * 3600,) * 2
    left = [Path(f".out.{'a' * 16}-1.{'b' * 12}.partial"), Path(f".out.{'c' * 12}.partial")]
    mine = Path(".notes.partial")
    for path in (*left, mine):
        path.touch()
    with drafting(output_location("out", None), "predictions") as draft:
        assert all(path.exists() for path in left)
        for path in (*left, mine, draft.folder.path, draft.folder.child("_SUCCESS").path):
            os.utime(path, long_ago)
        while not os.path.exists(draft.folder.child("heartbeat").path):
            time.sleep(0.01)
        model.save("model.json")
        assert set(names_in(".")) == {draft.folder.base_name, mine.name, "data", "model.json"}
