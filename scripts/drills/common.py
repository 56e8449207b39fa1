"""The data, the processes and the checks that the drills share."""

import json
import shutil
import subprocess
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dboost
from benchmarks.data.files import write_parts
from benchmarks.data.synthetic import TARGET, draw_table, name_columns
from benchmarks.data.workloads import Workload

RECIPES = Path(__file__).resolve().parents[2] / "cluster"
FILE_ROWS, TEST_ROWS = 100_000, 5_000
_STARTED = time.monotonic()


class DrillError(Exception):
    pass


def say(text: str) -> None:
    print(f"{time.monotonic() - _STARTED:4.0f} s  {text}", flush=True)


def check(holds: object, claim: str) -> None:
    if not holds:
        raise DrillError(claim)
    say(f"ok: {claim}")


def run(*command: object) -> str:
    if not shutil.which(str(command[0])):
        raise DrillError(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise DrillError(f"{' '.join(done.args)}\n{done.stdout}{done.stderr}")
    return done.stdout


def start(name: str, *command: object) -> subprocess.Popen:
    with open(f"{name}.log", "w") as log:
        return subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def wait_for(condition: Callable[[], object], what: str, seconds: float = 600) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise DrillError(f"waited {seconds} s for {what}")
        time.sleep(0.2)


def finish(job: subprocess.Popen) -> str:
    """Waits for the process named "job", and shows and returns what it said."""
    wait_for(lambda: job.poll() is not None, "the job")
    said = Path("job.log").read_text()
    print("".join(f"        | {line}\n" for line in said.splitlines()), end="")
    check(job.returncode == 0, "the job ended with status 0")
    return said


def prepare(recipe: str, files: int, features: int) -> None:
    """Writes the recipe's job.toml, its data, and the model of an undisturbed run in this process."""
    shutil.copy(RECIPES / recipe / "job.toml", "job.toml")
    random = np.random.default_rng(0)
    for folder, sizes in {"train": [FILE_ROWS] * files, "test": [TEST_ROWS]}.items():
        write_parts((_draw_bytes(random, rows, features) for rows in sizes), Path(folder), 25_000)
    job = tomllib.loads(Path("job.toml").read_text())["train"]
    dboost.train(job["data"], target=job["target"], n_estimators=job["n_estimators"]).save("local.json")
    say(f"Trained {job['n_estimators']} rounds on {files * FILE_ROWS:,} x {features} without a cluster")


def _draw_bytes(random: np.random.Generator, rows: int, features: int) -> pa.Table:
    """Draw the benchmarks' table with features of one byte, so that its files stay small. The label is `y`."""
    table = draw_table(random, rows, Workload(rows, features))
    columns = ((2 * column.to_numpy()).astype(np.int8) for column in table.drop_columns(TARGET).columns)
    return pa.table(name_columns(columns) | {"y": table[TARGET]})


def check_outputs() -> None:
    found, expected = (json.loads(Path(name).read_text()) for name in ("model.json", "local.json"))
    same = all(found[field] == expected[field] for field in ("features", "base_score", "rounds"))
    check(same, f"all {len(expected['rounds'])} trees equal the local run's")
    dboost.predict("local.json", "test/", out="local-predictions/")
    written, local = pq.read_table("predictions"), pq.read_table("local-predictions")
    check(
        len(written) == TEST_ROWS and written.equals(local),
        f"{TEST_ROWS:,} predictions equal the local run's",
    )
    report = Path("report.html")
    check(report.exists() and "<html" in report.read_text().lower(), "the report is written")


def listeners(*prefix: str) -> set[str]:
    return {line.split()[3] for line in run(*prefix, "ss", "-Hltn").splitlines()}
