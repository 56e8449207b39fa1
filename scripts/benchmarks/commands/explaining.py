"""Time SHAP values beside XGBoost's on the exported model, and compare them."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import draw_normal, ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.options import COUNT, ROWS, data_dir_option
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

HEADER = ["Trees", "dboost (s)", "XGBoost (s)", "dboost's speed", "From XGBoost's", "Sum from the raw score"]
SHAPES = {"depth 6": {}, "five classes": {"classes": 5}, "255 leaves": {"max_depth": None, "max_leaves": 255}}


@click.command()
@click.option("--rows", type=ROWS, default=10_000, help="How many are explained.")
@click.option("--rounds", type=COUNT, default=100)
@data_dir_option
def explaining(rows: int, rounds: int, data_dir: Path) -> None:
    """Compare `contributions` with XGBoost's `pred_contribs`, each on every core.

    The last two columns have the largest difference of any value from XGBoost's, and of any row's sum from its
    raw score.
    """
    import xgboost

    print_heading(f"{rows:,} rows, {rounds} rounds", cluster=False)
    lines = []
    for name, shape in SHAPES.items():
        workload = Workload(50_000, rounds=rounds, **shape)
        model = train(ensure_dataset(data_dir, workload, "train"), workload)
        with tempfile.TemporaryDirectory() as folder:
            model.export(file := Path(folder, "model.json"), format="xgboost")
            booster = xgboost.Booster(model_file=file)
        array = draw_normal(np.random.default_rng(0), rows, workload.features)
        ours, our_seconds = _warm_time(model.contributions, array)
        theirs, their_seconds = _warm_time(partial(_of_xgboost, booster), array)
        gaps = np.abs(ours - theirs).max(), np.abs(ours.sum(axis=-1) - model.predict_raw(array)).max()
        times = f"{our_seconds:.2f}", f"{their_seconds:.2f}", f"{their_seconds / our_seconds:.1f}x"
        lines.append([name, *times, *(f"{gap:.0e}" for gap in gaps)])
    click.echo(format_table(HEADER, lines))


def _of_xgboost(booster: object, array: np.ndarray) -> np.ndarray:
    import xgboost

    return booster.predict(xgboost.DMatrix(array, feature_names=booster.feature_names), pred_contribs=True)


def _warm_time(explain: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> tuple[np.ndarray, float]:
    explain(array[:10])
    return timed(partial(explain, array))
