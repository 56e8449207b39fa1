"""Time SHAP values beside XGBoost's on the exported model, and compare them."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.contestants.with_dboost import train
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import describe_machine, format_table
from benchmarks.synthetic import ensure_dataset
from benchmarks.workloads import Workload

HEADER = ["Trees", "dboost (s)", "XGBoost (s)", "dboost's speed", "From XGBoost's", "Sum from the raw score"]
SHAPES = {"depth 6": {}, "five classes": {"classes": 5}, "255 leaves": {"max_depth": None, "max_leaves": 255}}


@click.command()
@click.option("--rows", type=ROWS, default=10_000, help="How many are explained.")
@click.option("--rounds", type=COUNT, default=100)
@data_dir_option
def explaining(rows: int, rounds: int, data_dir: Path) -> None:
    """Compare `contributions` with XGBoost's `pred_contribs`, each on every core. Differences are the largest."""
    import xgboost

    click.echo(f"{rows:,} rows, {rounds} rounds\n{describe_machine(cluster=False)}\n")
    lines = []
    for name, shape in SHAPES.items():
        workload = Workload(50_000, rounds=rounds, **shape)
        model = train(ensure_dataset(data_dir, workload, "train"), workload)
        with tempfile.TemporaryDirectory() as folder:
            model.export(file := Path(folder, "model.json"), format="xgboost")
            booster = xgboost.Booster(model_file=file)
        array = np.random.default_rng(0).standard_normal((rows, workload.features), dtype=np.float32)
        ours, our_seconds = _timed(model.contributions, array)
        theirs, their_seconds = _timed(partial(_of_xgboost, booster), array)
        gaps = np.abs(ours - theirs).max(), np.abs(ours.sum(axis=-1) - model.predict_raw(array)).max()
        times = f"{our_seconds:.2f}", f"{their_seconds:.2f}", f"{their_seconds / our_seconds:.1f}x"
        lines.append([name, *times, *(f"{gap:.0e}" for gap in gaps)])
    click.echo(format_table(HEADER, lines))


def _of_xgboost(booster: object, array: np.ndarray) -> np.ndarray:
    import xgboost

    return booster.predict(xgboost.DMatrix(array, feature_names=booster.feature_names), pred_contribs=True)


def _timed(explain: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> tuple[np.ndarray, float]:
    explain(array[:10])
    start = time.perf_counter()
    return explain(array), time.perf_counter() - start
