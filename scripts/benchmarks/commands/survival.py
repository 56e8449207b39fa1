"""The `survival` command."""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from scipy import stats

import dboost
from benchmarks import options
from benchmarks.data import workloads
from benchmarks.data.synthetic import SEEDS, TEST_ROWS, WARM_UP_ROWS, draw_frame
from benchmarks.report import format_table, print_heading
from benchmarks.timing import timed

TIME, EVENT = "time", "event"
FEATURES, DEPTH, FOLDS, PATIENCE, MOST_ROUNDS = 28, 6, 5, 20, 2000
ZERO_TIME = 0.5  # XGBoost cannot take a time of zero. The real tables count days, so it gets half a day.


@dataclass(frozen=True)
class Fitted:
    log_medians: Callable[[pd.DataFrame], np.ndarray]
    scale: float

    def loss(self, test: pd.DataFrame) -> float:
        """Return the mean negative log-likelihood of log-normal times, which SciPy computes for both libraries."""
        times, medians = np.where(test[TIME] > 0, test[TIME], ZERO_TIME), np.exp(self.log_medians(test))
        curves = stats.lognorm(self.scale, scale=medians)
        return -float(np.where(test[EVENT], curves.logpdf(times), curves.logsf(times)).mean())


def fit_dboost(train: pd.DataFrame, valid: pd.DataFrame | None, rounds: int, **keywords: object) -> Fitted:
    stopping = {} if valid is None else {"valid": valid, "early_stopping_rounds": PATIENCE}
    model = dboost.train(
        train, TIME, event=EVENT, n_estimators=rounds, **{"progress": False} | stopping | keywords
    )
    return Fitted(model.predict_raw, model.parameters["aft_scale"])


def fit_xgboost(train: pd.DataFrame, valid: pd.DataFrame | None, rounds: int, **keywords: object) -> Fitted:
    import xgboost

    def matrix(frame: pd.DataFrame, reference: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
        times = np.where(frame[TIME] > 0, frame[TIME], ZERO_TIME)
        bounds = {"label_lower_bound": times, "label_upper_bound": np.where(frame[EVENT], times, np.inf)}
        features, threads = frame.drop(columns=[TIME, EVENT]), keywords["nthread"]
        return xgboost.QuantileDMatrix(
            features, **bounds, ref=reference, enable_categorical=True, nthread=threads
        )

    def log_medians(test: pd.DataFrame) -> np.ndarray:
        used = (0, 0 if valid is None else model.best_iteration + 1)
        features = test.drop(columns=[TIME, EVENT])
        return model.inplace_predict(features, iteration_range=used, predict_type="margin").astype(float)

    learnt = matrix(train)
    stopping = (
        {}
        if valid is None
        else {"evals": [(matrix(valid, learnt), "valid")], "early_stopping_rounds": PATIENCE}
    )
    model = xgboost.train(
        {"objective": "survival:aft", **keywords}, learnt, rounds, **stopping, verbose_eval=False
    )
    return Fitted(log_medians, 1.0)


OURS_ALIKE = workloads.DBOOST_SETTINGS | {"max_depth": DEPTH, "aft_scale": 1.0}
THEIRS_ALIKE = workloads.PENALTIES | {"max_depth": DEPTH, "learning_rate": workloads.TREES["learning_rate"]}
SETTINGS = {
    "same trees, scale 1": (OURS_ALIKE, THEIRS_ALIKE),
    "defaults, scale 1": ({"aft_scale": 1.0}, {}),
    "defaults": ({}, {}),
}
"""Our keywords and XGBoost's, whose default scale is 1."""


@click.command()
@click.option(
    "--tables",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder whose MANIFEST.json lists each table's file, target and event.",
)
@click.option(
    "--rows", type=click.IntRange(0), default=4_000_000, help="Generated rows to time, or 0 for none."
)
@click.option("--rounds", type=options.COUNT, default=100)
@click.option("--threads", type=options.COUNT, default=CPU_COUNT, help="Threads of the timed fits.")
def survival(tables: Path | None, rows: int, rounds: int, threads: int) -> None:
    """Compare with XGBoost's survival:aft: held-out likelihood on real tables, and speed on generated rows."""
    print_heading(f"Log-normal survival, {rounds} rounds. Losses are negative log-likelihoods", cluster=False)
    if tables:
        lines = [
            x
            for entry in json.loads((tables / "MANIFEST.json").read_text())
            for x in _losses(tables, entry, rounds)
        ]
        click.echo(format_table(["Table", "Settings", "Rounds", "dboost", "XGBoost", "Ratio"], lines) + "\n")
    if rows:
        header = [
            "Settings",
            "dboost (s)",
            "XGBoost (s)",
            "Ratio",
            "Ratio of CPU time",
            "dboost loss",
            "XGBoost loss",
        ]
        click.echo(f"{rows:,} x {FEATURES} in memory, {threads} thread(s)\n")
        click.echo(format_table(header, _speeds(rows, rounds, threads)))


def _losses(folder: Path, entry: dict[str, str], rounds: int) -> list[list[str]]:
    """Cross-validate. To stop early, each fit leaves out one more fold."""
    click.echo(f"Fitting {entry['file']}", err=True)
    frame = pd.read_parquet(folder / entry["file"]).rename(
        columns={entry["target"]: TIME, entry["event"]: EVENT}
    )
    frame = frame.astype(
        {name: "category" for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    )
    folds = np.random.default_rng(0).permutation(len(frame)) % FOLDS

    def loss(fit: Callable[..., Fitted], stops_early: bool, fold: int) -> float:
        is_test, is_valid = folds == fold, (folds == (fold + 1) % FOLDS) & stops_early
        length = (frame[is_valid], MOST_ROUNDS) if stops_early else (None, rounds)
        return fit(frame[~is_test & ~is_valid], *length).loss(frame[is_test])

    lines = []
    for name, (ours, theirs) in SETTINGS.items():
        fits = partial(fit_dboost, n_threads=1, **ours), partial(fit_xgboost, nthread=1, **theirs)
        for stops_early in (False, True):
            own, other = (statistics.fmean(loss(fit, stops_early, x) for x in range(FOLDS)) for fit in fits)
            length = "stopped early" if stops_early else str(rounds)
            lines.append(
                [Path(entry["file"]).stem, name, length, f"{own:.4f}", f"{other:.4f}", f"{own / other:.4f}"]
            )
    return lines


def _draw(rows: int, split: str) -> pd.DataFrame:
    random = np.random.default_rng(SEEDS[split])
    features, scores = draw_frame(random, rows, FEATURES)
    times, ends = np.exp(random.normal(5 + scores / 2, 0.7)), random.exponential(400, rows)
    return features.assign(**{TIME: np.minimum(times, ends), EVENT: times <= ends})


def _speeds(rows: int, rounds: int, threads: int) -> list[list[str]]:
    train, test, lines = _draw(rows, "train"), _draw(min(rows, TEST_ROWS), "test"), []

    def measure(fit: Callable[..., Fitted]) -> tuple[float, float, float]:
        fit(train[:WARM_UP_ROWS], None, 2)
        before = time.process_time()
        fitted, seconds = timed(partial(fit, train, None, rounds))
        return seconds, time.process_time() - before, fitted.loss(test)

    for name in ("same trees, scale 1", "defaults"):
        click.echo(f"Timing {name}", err=True)
        ours, theirs = SETTINGS[name]
        own = measure(partial(fit_dboost, n_threads=threads, **ours))
        other = measure(partial(fit_xgboost, nthread=threads, **theirs))
        figures = own[0], other[0], other[0] / own[0], other[1] / own[1]
        lines.append([name, *(f"{x:.2f}" for x in figures), f"{own[2]:.4f}", f"{other[2]:.4f}"])
    return lines
