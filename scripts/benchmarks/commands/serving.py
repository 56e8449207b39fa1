"""The `serving` command: one row at a time, and the start of a server."""

import compileall
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import pandas as pd

import dboost
from benchmarks import options
from benchmarks.data.workloads import TREES
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

_REQUESTS = 2000
_START = "import sys, json, dboost; dboost.load(sys.argv[1]).predict(json.loads(sys.argv[2]))"


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--target", required=True, help="A column of two classes, or of numbers.")
@click.option("--rounds", type=options.COUNT, default=100)
@click.option("--repeats", type=options.COUNT, default=5, help="Report the median of this many runs.")
@options.data_dir_option
def serving(file: Path, target: str, rounds: int, repeats: int, data_dir: Path) -> None:
    """Time a default model of the Parquet FILE on rows as JSON gives them, and from the start of a process.

    XGBoost has as many trees, and is given ready float32 rows in which text and dates are already numbers.
    """
    import xgboost

    frame = pd.read_parquet(file)
    model, features = dboost.train(frame, target, n_estimators=rounds), frame.drop(columns=target)
    numbers = {
        name: column if column.dtype.kind in "biuf" else pd.factorize(column, sort=True)[0]
        for name, column in features.items()
    }
    array, has_classes = pd.DataFrame(numbers).to_numpy(np.float32), model.classes is not None
    labels = pd.factorize(frame[target])[0] if has_classes else frame[target]
    settings = {
        "objective": "binary:logistic" if has_classes else "reg:squarederror",
        "eta": TREES["learning_rate"],
    }
    peer = xgboost.train(settings, xgboost.DMatrix(array, labels), rounds)
    peer.set_param("nthread", 1)  # XGBoost predicts a single row fastest on one thread.
    chosen = np.random.default_rng(0).choice(len(frame), _REQUESTS)
    rows = json.loads(features.iloc[chosen].to_json(orient="records", date_format="iso"))
    contests = (model.predict, rows), (peer.inplace_predict, [array[[row]] for row in chosen])
    turns = [
        [median(timed(partial(predict, row))[1] for row in own) for predict, own in contests]
        for _ in range(repeats)
    ]
    ours, theirs = np.median(turns, axis=0)
    model.save(path := data_dir / "served.json")
    compileall.compile_dir(Path(dboost.__file__).parent, quiet=1)  # Installing a wheel does this.
    start = partial(subprocess.run, [sys.executable, "-c", _START, path, json.dumps(rows[0])], check=True)
    print_heading(f"{file.name}, {features.shape[1]} columns, {rounds} rounds", cluster=False)
    line = [f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}x"]
    line.append(f"{median(timed(start)[1] for _ in range(repeats)):.2f}")
    click.echo(
        format_table(["A mapping (us)", "XGBoost (us)", "dboost's speed", "A new process (s)"], [line])
    )
