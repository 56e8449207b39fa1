"""The limits that the system sets for a process."""

import subprocess
import sys

import pytest
from distributed.system import memory_limit

from dboost.runtime import memory
from dboost.runtime.memory import MIB


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": 300 * MIB, "slurm/job/step/memory.max": "max"}),
        ("0::/job/step", {"job/memory.max": 400 * MIB, "job/step/memory.high": 300 * MIB}),
        ("0::/job", {"job/memory.max": 300 * MIB, "other/memory.max": MIB}),
        ("5:cpu:/other\n4:blkio,memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 300 * MIB}),
    ],
)
def test_the_least_limit_of_the_nested_cgroups_holds(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.system_limit() == 300 * MIB


def test_without_cgroups_the_limit_is_that_of_dask(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "missing")
    assert memory.system_limit() == memory_limit()


def test_an_rlimit_is_read_without_importing_distributed():
    program = (
        "import resource, sys; from dboost.runtime.memory import machine_limit;"
        f"resource.setrlimit(resource.RLIMIT_RSS, ({300 * MIB},) * 2);"
        "print(machine_limit(), 'distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        str(300 * MIB),
        "False",
    ]
