"""SIGTERM and Ctrl-C save what is trained, and leave no process."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import dboost
from faults.cluster import wait_until
from tests.files import write_parquet

TRAIN = [
    "train",
    "data.parquet",
    "--target=flag",
    "--features=level",
    "--n-estimators=999999",
    "--out=model.json",
]
# The command as it is, except that a file appears after each round.
MARKING_ROUNDS = """
import functools, pathlib, dboost, dboost.cli
dboost.train = functools.partial(dboost.train, callbacks=[lambda _: pathlib.Path("begun").touch()])
dboost.cli.main()
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGTERM, []),
        (signal.SIGTERM, ["--checkpoint=saved", "--workers=1"]),
        (signal.SIGINT, ["--checkpoint=saved"]),
        (signal.SIGINT, ["--workers=1"]),
    ],
    ids=str,
)
def test_a_signal_saves_the_rounds_so_far(number, flags, table, tmp_path, monkeypatch):
    write_parquet(table, tmp_path / "data.parquet")
    monkeypatch.chdir(tmp_path)
    with psutil.Popen(
        [sys.executable, "-c", MARKING_ROUNDS, *TRAIN, *flags],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as process:
        try:
            wait_until((tmp_path / "begun").exists)
            children = process.children(recursive=True)
            # A terminal sends Ctrl-C to the workers too.
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            _, log = process.communicate(timeout=60)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 1, log
    assert "Traceback" not in log
    wait_until(lambda: all(map(has_ended, children)))
    assert not (tmp_path / "model.json").exists()
    if "--checkpoint=saved" in flags:
        assert json.loads((tmp_path / "saved" / "checkpoint.json").read_text())["content"]["model"]["rounds"]
    else:
        assert dboost.load("model.interrupted.json").best_iteration > 0
