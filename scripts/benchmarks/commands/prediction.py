"""Time predictions from a NumPy array, for many rows and for one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np

from benchmarks.contestants import Job
from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import draw_normal, ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.local_cluster import THREADS
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

TRAINING_ROWS = 200_000
ONE_ROW_CALLS = 1000

Predictor = Callable[[np.ndarray], object]


@click.command()
@click.option("--rows", type=ROWS, default=1_000_000, help="The rows of the large array.")
@click.option("--rounds", type=COUNT, default=100)
@click.option("--repeats", type=COUNT, default=7, help="Report the median of this many runs.")
@data_dir_option
def prediction(rows: int, rounds: int, repeats: int, data_dir: Path) -> None:
    """Time `predict_proba` against XGBoost's `inplace_predict`, on row-major float32.

    Each library predicts with its own model of the same table, and may use every core. For a single row
    XGBoost gets one thread, on which it is fastest.
    """
    from benchmarks.contestants.with_xgboost import train_in_memory

    workload = Workload(min(rows, TRAINING_ROWS), rounds=rounds)
    print_heading(f"Models of {workload}; {THREADS} threads", cluster=False)
    folder = ensure_dataset(data_dir, workload, "train")
    ours, theirs = train(folder, workload), train_in_memory(Job(folder, workload, None))
    predictors = ours.predict_proba, theirs.inplace_predict
    array = draw_normal(np.random.default_rng(0), rows, workload.features)
    lines = [_compare(predictors, [array], repeats)]
    theirs.set_param("nthread", 1)
    lines.append(_compare(predictors, [row[None] for row in array[:ONE_ROW_CALLS]], repeats))
    click.echo(format_table(["Rows a call", "dboost (ms)", "XGBoost (ms)", "dboost's speed"], lines))


def _compare(predictors: tuple[Predictor, Predictor], arrays: list[np.ndarray], repeats: int) -> list[str]:
    """The libraries take turns, and the first turn of each is a warm-up."""
    turns = [[_median_seconds(predict, arrays) for predict in predictors] for _ in range(repeats + 1)]
    ours, theirs = np.median(turns[1:], axis=0)
    return [f"{len(arrays[0]):,}", f"{ours * 1e3:,.3f}", f"{theirs * 1e3:,.3f}", f"{theirs / ours:.2f}x"]


def _median_seconds(predict: Predictor, arrays: list[np.ndarray]) -> float:
    return median(timed(partial(predict, array))[1] for array in arrays)
