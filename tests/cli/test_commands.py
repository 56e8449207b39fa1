"""The command line, run as a user runs it."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import dboost
from dboost.cli.commands import commands
from tests.files import contents_of, write_parquet
from tests.settings import PLAIN
from tests.tables import FEATURES

DBOOST = [sys.executable, "-m", "dboost"]
TRAIN = [
    *["train", "flights.parquet", "--target=flag", "--valid=0.2", "--out=new.json"],
    *(f"--features={name}" for name in FEATURES),
    *(f"--{name.replace('_', '-')}={value}" for name, value in PLAIN.items()),
]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(table, models, tmp_path, monkeypatch):
    write_parquet(table, tmp_path / "flights.parquet")
    models["flag"].save(tmp_path / "model.json")
    monkeypatch.chdir(tmp_path)


def run(*arguments, status=0):
    finished = subprocess.run([*DBOOST, *arguments], capture_output=True)
    assert finished.returncode == status, finished.stderr.decode()
    return finished.stdout.decode(), finished.stderr.decode()


def test_train_prints_json_and_logs_plain_lines(models):
    output, log = run(*TRAIN, "--json")
    result, history = json.loads(output), models["flag"].history
    assert (result["objective"], result["best_iteration"]) == ("binary", 8)
    assert result["metrics"]["valid"]["auc"] == history["valid"]["auc"][-1]
    assert dboost.load("new.json").history == history
    assert "Training: 8 of 8 rounds" in log
    assert not {"\r", "\x1b"} & set(log)


def test_a_full_disk_is_no_mistake_of_usage():
    """A batch system tries a job again after status 1. A limit on the size of files stands in for the disk."""
    resource = pytest.importorskip("resource")
    finished = subprocess.run(
        [*DBOOST, *TRAIN],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert (finished.returncode, "Cannot write" in finished.stderr) == (1, True), finished.stderr
    run(*TRAIN, "--out=flights.parquet/model.json", status=2)


def test_train_never_saves_over_its_data(table):
    assert "flights.parquet" in run(*TRAIN, "--out=flights.parquet", status=2)[1]
    assert len(pq.read_table("flights.parquet")) == len(table)


@pytest.mark.parametrize(
    "command",
    [
        "train data --target flag --out data/model.json",
        "train flights.parquet --valid data --target flag --out new.json --checkpoint data/saved",
        "train data --target flag --out job/job.toml --config job/job.toml",
        "predict model.json data --out job --overwrite --config job/job.toml",
        "predict model.json data --out job --overwrite --scheduler-file job/job.toml",
        "report model.json --data data --out data/report.html",
        "report model.json --out model.json",
        "export model.json --format onnx --out model.json",
        "export model.json --format onnx --out job/job.toml --config job/job.toml",
    ],
)
def test_no_output_harms_an_input(command, table, tmp_path):
    for folder in ("data", "job"):
        os.mkdir(folder)
    write_parquet(table[:50], "data/part.parquet")
    (tmp_path / "job" / "job.toml").write_text("n_threads = 1")
    before = contents_of(tmp_path)
    with pytest.raises(dboost.StorageError, match="Choose a"):
        commands.main(command.split(), standalone_mode=False)
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        (
            '--target=amount --quantile=0.1 --quantile=0.9 --prune --monotone-constraints={"level":-1}',
            {
                "target": "amount",
                "quantile": [0.1, 0.9],
                "prune": True,
                "monotone_constraints": {"level": -1},
            },
        ),
        (
            '--class-weight={"true":3} --init-model=model.json --interaction-constraints=[["level"]]',
            {"class_weight": {True: 3}, "init_model": "model.json", "interaction_constraints": [["level"]]},
        ),
        (
            "--class-weight=balanced --boosting=forest --max-depth=none --max-leaves=12",
            {"class_weight": "balanced", "boosting": "forest", "max_depth": None, "max_leaves": 12},
        ),
    ],
)
def test_flags_mean_what_their_keywords_do(flags, keywords, table):
    shared = [flag for flag in TRAIN if flag != "--target=flag" or "target" not in keywords]
    run(*shared, *flags.split())
    expected = dboost.train(table, features=FEATURES, valid=0.2, **PLAIN | {"target": "flag"} | keywords)
    np.testing.assert_array_equal(dboost.load("new.json").predict_raw(table), expected.predict_raw(table))


def test_cv_prints_each_folds_score(table):
    flags = [flag for flag in TRAIN[1:] if not flag.startswith(("--valid", "--out"))]
    result = json.loads(run("cv", *flags, "--folds=3", "--time=moment", "--json")[0])
    expected = dboost.cv(table, "flag", features=FEATURES, folds=3, time="moment", **PLAIN)
    assert (result["scores"], result["mean"]) == (expected.scores, expected.mean)


def test_predict_on_a_running_cluster(models, table, two_workers):
    where = f"--scheduler={two_workers.scheduler.address}"
    output, _ = run("predict", "model.json", "flights.parquet", "--out=scores", "--keep=id", where, "--json")
    assert json.loads(output)["rows"] == len(table)
    written = pq.read_table("scores")
    assert written["id"] == table["id"]
    np.testing.assert_array_equal(written["probability_True"], models["flag"].predict_proba(table)[:, 1])


def test_evaluate_prints_json(models, table):
    output, _ = run(
        "evaluate", "model.json", "flights.parquet", "--metric=auc", "--metric=accuracy", "--json"
    )
    assert json.loads(output) == dboost.evaluate(models["flag"], table, ["auc", "accuracy"])


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("train flihgts.parquet --target flag --out new.json", "flights.parquet"),
        ("train flights.parquet --target falg --out new.json", "'flag'"),
        ("train flights.parquet --target flag --out new.json --max-dpeth 3", "--max-depth"),
        ("train flights.parquet --target flag --out new.json --eta 0.1", "--learning-rate"),
        ("train flights.parquet --target flag --out new.json --subsample 2", "subsample must be"),
        ("train flights.parquet --target flag", "--out"),
        ("train flights.parquet --target flag --out new.json --num-leaves 9", "--max-leaves"),
        ("train flights.parquet --target flag --out new.json --monotone-constraints level", "mapping"),
        ("cv flights.parquet --target flag --strategy grouped", "--group"),
        ("evaluate modle.json flights.parquet", "model.json"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, advice):
    output, log = run(*command.split(), status=2)
    (line,) = log.splitlines()
    assert advice in line
    assert output == ""
    assert not os.path.exists("new.json")


def listeners(process):
    found = set()
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # Either means that a process is exiting.
        for member in [process, *process.children(recursive=True)]:
            listening = [c for c in member.net_connections("tcp") if c.status == psutil.CONN_LISTEN]
            found |= {(member.pid, connection.laddr.ip) for connection in listening}
    return found


def test_started_workers_listen_only_on_loopback(models):
    seen = set()
    with psutil.Popen([*DBOOST, *TRAIN, "--workers=2"]) as process:
        while process.poll() is None:
            seen |= listeners(process)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
    assert len({pid for pid, _ in seen}) == 3  # The scheduler's process and both workers.
    assert {address for _, address in seen} == {"127.0.0.1"}
    assert dboost.load("new.json").history == models["flag"].history


def test_a_terminal_gets_a_bar_for_each_phase():
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 160))
    shown = b""
    with subprocess.Popen([*DBOOST, *TRAIN, "--json"], stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
        os.close(screen)
        assert json.load(process.stdout)["best_iteration"] == 8
    finished = {line.partition(":")[0] for line in shown.decode().splitlines() if "100%|" in line}
    assert "Training" in finished
    assert len(finished) >= 3
