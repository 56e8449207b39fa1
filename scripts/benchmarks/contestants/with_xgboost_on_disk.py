"""XGBoost's external memory, fed one Parquet file at a time."""

from collections.abc import Callable
from pathlib import Path

import xgboost

from benchmarks.contestants import Job, Predict
from benchmarks.contestants.loading import list_files, read_arrays
from benchmarks.contestants.with_xgboost import AfterRound, predictor, train_on
from benchmarks.data import workloads
from benchmarks.local_cluster import THREADS


class _Files(xgboost.DataIter):
    def __init__(self, folder: Path, cache_prefix: Path) -> None:
        super().__init__(cache_prefix=str(cache_prefix))
        self._folder = folder
        self.reset()

    def reset(self) -> None:
        self._files = iter(list_files(self._folder))

    def next(self, input_data: Callable[..., None]) -> bool:
        if (file := next(self._files, None)) is not None:
            input_data(**read_arrays([file]))
        return file is not None


def fit(job: Job, cache_prefix: Path, after_round: Callable[[], None]) -> Predict:
    files = _Files(job.folder, cache_prefix)
    matrix = xgboost.ExtMemQuantileDMatrix(files, max_bin=workloads.VALUE_BINS, nthread=THREADS)
    return predictor(train_on(matrix, job.workload, AfterRound(after_round)))
