"""The cache never gives old, damaged or foreign code, and trouble with it only costs a compile."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import config

import dboost
from dboost.kernels import caching, jit


def plus_one(x):
    return x + 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """This user's folder in an empty cache."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plus_one, "__module__", "dboost.kernels.example")
    monkeypatch.setitem(sys.modules, "dboost.kernels.example", sys.modules[__name__])  # Loading imports it.
    monkeypatch.setattr(caching, "_users_folder", caching._users_folder.__wrapped__)
    return tmp_path / f"dboost-kernels-{os.geteuid()}"


def compiles(value=1):
    """Whether a kernel that is new to this process has to compile."""
    kernel = jit.kernel(plus_one)
    assert repr(kernel(value)) == repr(value + 1)
    return bool(kernel.stats.cache_misses)


def test_each_signature_compiles_once(folder):
    assert [compiles(1), compiles(1), compiles(1.5), compiles(1.5), compiles(1)] == [1, 0, 1, 0, 0]


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "changed": lambda path: path.write_bytes(
        path.read_bytes().replace(b"ELF", b"ELG").replace(b"one", b"two")
    ),
    "writable by all": lambda path: path.chmod(0o666),
    "removed": lambda path: shutil.rmtree(path.parents[1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_is_replaced(damage, folder):
    compiles()
    DAMAGE[damage](*folder.glob("*/*"))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_cannot_stand_in_for_another(folder):
    compiles(1)
    (integers,) = folder.glob("*/*")
    compiles(1.5)
    shutil.copy(integers, *set(folder.glob("*/*")) - {integers})
    assert compiles(1.5)


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert [compiles(), compiles()] == [True, True]
    assert not list(folder.glob("*/*"))


def test_another_users_files_are_not_read(folder, monkeypatch):
    compiles()
    (entry,) = folder.glob("*/*")
    assert caching._read_entry(entry)
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    monkeypatch.setattr(Path, "mkdir", lambda *_, **__: None)  # The other user makes no folders of its own.
    folder.rename(folder := folder.with_name(f"dboost-kernels-{other}"))
    assert caching._read_entry(*folder.glob("*/*")) is None
    assert [compiles(), compiles()] == [True, True]


def test_a_folder_that_others_can_write_is_passed_over(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert caching._users_folder() != folder


def test_the_versions_unused_for_longest_are_removed(folder):
    folder.mkdir(0o700)
    for age in range(20):
        (folder / f"{age:032}").mkdir()
        os.utime(folder / f"{age:032}", (0, 1000 - age))
    compiles()
    assert {path.name for path in folder.glob("0000000000*")} == {f"{age:032}" for age in range(7)}


def test_a_change_to_another_file_or_cpu_compiles_again(tmp_path):
    (package := tmp_path / "dboost/kernels").mkdir(parents=True)
    for name in ("__init__.py", "jit.py", "caching.py"):
        shutil.copy(Path(dboost.__file__).parent / "kernels" / name, package)
    (package.parent / "__init__.py").touch()
    (package / "main.py").write_text(
        "from dboost.kernels import constants, jit\n"
        "@jit.kernel\ndef answer(): return constants.VALUE\n"
        "print(answer(), answer.stats.cache_hits.total())"
    )

    def run(value, **variables):
        (package / "constants.py").write_text(f"VALUE = {value}")
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        command = [sys.executable, "-B", "-c", "import dboost.kernels.main"]
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).strip()

    assert [run(1), run(1), run(2), run(2, NUMBA_CPU_NAME="generic")] == ["1 0", "1 1", "2 0", "2 0"]
