"""Caches that are damaged, full, unwritable or not on a disk."""

import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import dboost
from tests.disturbing import SPILLED, at_round, fit, text_of
from tests.spilling import damage_pages, spilled_bytes


@pytest.mark.parametrize("on_a_worker", [False, True])
def test_damaged_pages_are_rebuilt(on_a_worker, table, models, tmp_path, caplog, request):
    cluster = request.getfixturevalue("cluster") if on_a_worker else None
    damage = at_round(4, lambda: damage_pages(tmp_path, min(cluster.workers) if cluster else os.getpid()))
    model = fit(table, client=cluster and cluster.client, callbacks=[damage], cache_dir=tmp_path, **SPILLED)
    assert text_of(model) == text_of(models["flag"])
    assert f"found a damaged page in {tmp_path}" in caplog.text


def test_damage_to_rows_that_wait_for_their_query_is_noticed(table, tmp_path, monkeypatch, caplog):
    def misread_once(descriptor, buffers, offset, read=os.preadv):
        monkeypatch.undo()
        size = read(descriptor, buffers, offset)
        np.frombuffer(buffers[0], np.uint8)[:64] ^= 1
        return size

    ranking = {
        "target": "steps",
        "features": ["level", "noise"],
        "objective": "lambdarank",
        "group": "moment",
    }
    expected = fit(table, **ranking)
    monkeypatch.setattr(os, "preadv", misread_once)
    assert text_of(fit(table, **ranking, cache_dir=tmp_path, n_threads=1, **SPILLED)) == text_of(expected)
    assert "found a damaged page" in caplog.text


@pytest.mark.parametrize("on_a_worker", [False, True])
def test_an_unwritable_cache_is_named(on_a_worker, table, tmp_path, request):
    client = request.getfixturevalue("cluster").client if on_a_worker else None
    (tmp_path / "file").touch()
    with pytest.raises(dboost.StorageError, match=f"Cannot keep pages in {tmp_path}/file/cache"):
        fit(table, client=client, cache_dir=tmp_path / "file" / "cache")


def test_too_small_a_disk_is_refused_before_binning(table, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    with pytest.raises(dboost.StorageError, match=f"need 1 MiB in {tmp_path}, which has 0 MiB free"):
        fit(table, cache_dir=tmp_path, **SPILLED)


def test_a_disk_that_fills_up_is_named_with_the_space_needed(table, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    fill = at_round(2, lambda: monkeypatch.setattr(os, "pwrite", full))
    with pytest.raises(dboost.StorageError, match=f"in {tmp_path}: No space.* need about 1 MiB"):
        fit(table, cache_dir=tmp_path, callbacks=[fill], **SPILLED)
    assert spilled_bytes(tmp_path) == 0


@pytest.mark.parametrize("kind", ["tmpfs", "ext4"])
def test_a_cache_in_memory_gets_a_warning(kind, table, tmp_path, monkeypatch, caplog):
    mounts = {"/": "tmpfs", str(tmp_path): kind, f"{tmp_path}/ca": "tmpfs"}
    listed = [SimpleNamespace(mountpoint=path, fstype=name) for path, name in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    fit(table, cache_dir=tmp_path / "cache")
    assert (f"The cache {tmp_path}/cache is on tmpfs" in caplog.text) == (kind == "tmpfs")
