"""XGBoost's `hist` method, in memory and on Dask."""

from collections.abc import Callable
from typing import Any

import xgboost
import xgboost.dask
from xgboost.collective import Config

from benchmarks.contestants import Job, Predict
from benchmarks.contestants.loading import (
    categorical_features,
    list_files,
    read_dask_arrays,
    read_folder,
    to_matrix,
)
from benchmarks.data import workloads
from benchmarks.local_cluster import HOST, THREADS


class AfterRound(xgboost.callback.TrainingCallback):
    """Calls a function at the end of each round."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def after_iteration(self, model: object, epoch: int, evals_log: object) -> bool:
        self._action()
        return False


def fit(job: Job) -> Predict:
    return predictor(train_in_memory(job))


def train_in_memory(
    job: Job, *callbacks: xgboost.callback.TrainingCallback, **extra: object
) -> xgboost.Booster:
    matrix = xgboost.QuantileDMatrix(**read_folder(job.folder), nthread=THREADS, **_binning(job))
    return train_on(matrix, job.workload, *callbacks, **extra)


def train_on(
    matrix: xgboost.DMatrix,
    workload: workloads.Workload,
    *callbacks: xgboost.callback.TrainingCallback,
    **extra: object,
) -> xgboost.Booster:
    parameters = parameters_of(workload) | {"nthread": THREADS} | extra
    return xgboost.train(parameters, matrix, workload.rounds, callbacks=callbacks)


def fit_on_dask(job: Job) -> Predict:
    arrays = read_dask_arrays(list_files(job.folder), job.client)
    matrix = xgboost.dask.DaskQuantileDMatrix(job.client, **arrays, **_binning(job))
    tracker = Config(tracker_host_ip=HOST, tracker_port=0)
    output = xgboost.dask.train(
        job.client, parameters_of(job.workload), matrix, job.workload.rounds, coll_cfg=tracker
    )
    return predictor(output["booster"])


def _binning(job: Job) -> dict[str, Any]:
    types = ["c" if is_category else "q" for is_category in categorical_features(job.folder)]
    categories = {"feature_types": types, "enable_categorical": True} if "c" in types else {}
    return {"max_bin": workloads.VALUE_BINS, **categories}


def parameters_of(workload: workloads.Workload) -> dict[str, object]:
    multiclass = {"objective": "multi:softprob", "num_class": workload.classes}
    objectives = {0: {"objective": "reg:squarederror"}, 2: {"objective": "binary:logistic"}}
    return objectives.get(workload.classes, multiclass) | {
        "tree_method": "hist",
        **workloads.PENALTIES,
        "learning_rate": workloads.TREES["learning_rate"],
        "grow_policy": "lossguide" if workload.max_leaves else "depthwise",
        "max_depth": workload.max_depth or 0,
        "max_leaves": workload.max_leaves or 0,
        "max_bin": workloads.VALUE_BINS,
    }


def predictor(booster: xgboost.Booster) -> Predict:
    return lambda features: booster.inplace_predict(to_matrix(features))
