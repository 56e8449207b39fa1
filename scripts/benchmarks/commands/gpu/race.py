"""dboost and XGBoost on one card, from Parquet to a model."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from benchmarks.commands.speed.race import fill_file_cache, held_out_loss
from benchmarks.contestants import Predict, with_dboost
from benchmarks.contestants.loading import list_files
from benchmarks.data.synthetic import TARGET
from benchmarks.data.workloads import VALUE_BINS, Workload

Fit = Callable[[Path, Workload, Callable[[], None]], Predict]


class Times(NamedTuple):
    rounds: float
    whole: float
    loss: float


def measure(fit: Fit, folders: dict[str, Path], workload: Workload) -> Times:
    """Time one fit as a whole, and its rounds alone.

    The first round cannot be timed apart from the loading, so it counts as long as the mean of the others.
    """
    fill_file_cache(folders["train"])
    ends, start = [], time.perf_counter()
    predict = fit(folders["train"], workload, lambda: ends.append(time.perf_counter()))
    whole = time.perf_counter() - start
    return Times(
        (ends[-1] - ends[0]) * len(ends) / (len(ends) - 1), whole, held_out_loss(predict, folders["test"])
    )


def fit_dboost(folder: Path, workload: Workload, after_round: Callable[[], None]) -> Predict:
    model = with_dboost.train(folder, workload, device="cuda", callbacks=[lambda state: after_round()])
    return with_dboost.predictor(model)


def fit_xgboost(folder: Path, workload: Workload, after_round: Callable[[], None]) -> Predict:
    import cupy
    import xgboost

    from benchmarks.contestants import with_xgboost

    features, labels = _load(list_files(folder), cupy)
    matrix = xgboost.QuantileDMatrix(features, labels, max_bin=VALUE_BINS)
    callback = with_xgboost.AfterRound(after_round)
    booster = with_xgboost.train_on(matrix, workload, callback, device="cuda", nthread=0)
    return with_xgboost.predictor(booster)


def _load(files: list[Path], cupy: Any) -> tuple[Any, Any]:
    """Decode the files on all cores, and copy each column straight to its place on the card."""
    names = [*(name for name in pq.read_schema(files[0]).names if name != TARGET), TARGET]
    starts = list(accumulate((pq.read_metadata(file).num_rows for file in files), initial=0))
    columns = cupy.empty((len(names), starts[-1]), "float32")

    def load(file: Path, start: int) -> None:
        table = pq.ParquetFile(file).read()
        for column, name in zip(columns, names, strict=True):
            column[start : start + len(table)].set(table[name].to_numpy().astype("float32", copy=False))

    with ThreadPoolExecutor() as pool:
        list(pool.map(load, files, starts))
    return columns[:-1].T, columns[-1]
