"""XGBoost's `hist` method, in memory and on Dask."""

import xgboost
import xgboost.dask
from xgboost.collective import Config

from benchmarks import workloads
from benchmarks.contestants import Job, Predict
from benchmarks.loading import list_files, read_arrays, read_dask_arrays, to_matrix
from benchmarks.local_cluster import HOST, THREADS


def fit(job: Job) -> Predict:
    matrix = xgboost.QuantileDMatrix(
        *read_arrays(list_files(job.folder)), max_bin=workloads.VALUE_BINS, nthread=THREADS
    )
    parameters = _parameters(job.workload) | {"nthread": THREADS}
    return _predictor(xgboost.train(parameters, matrix, job.workload.rounds))


def fit_on_dask(job: Job) -> Predict:
    features, labels = read_dask_arrays(list_files(job.folder), job.client)
    matrix = xgboost.dask.DaskQuantileDMatrix(job.client, features, labels, max_bin=workloads.VALUE_BINS)
    tracker = Config(tracker_host_ip=HOST, tracker_port=0)
    output = xgboost.dask.train(
        job.client, _parameters(job.workload), matrix, job.workload.rounds, coll_cfg=tracker
    )
    return _predictor(output["booster"])


def _parameters(workload: workloads.Workload) -> dict[str, object]:
    multiclass = {"objective": "multi:softprob", "num_class": workload.classes}
    return ({"objective": "binary:logistic"} if workload.is_binary else multiclass) | {
        "tree_method": "hist",
        "learning_rate": workloads.LEARNING_RATE,
        "grow_policy": "lossguide" if workload.max_leaves else "depthwise",
        "max_depth": workload.max_depth or 0,
        "max_leaves": workload.max_leaves or 0,
        "max_bin": workloads.VALUE_BINS,
        "reg_lambda": workloads.REG_LAMBDA,
        "min_child_weight": workloads.MIN_CHILD_WEIGHT,
    }


def _predictor(booster: xgboost.Booster) -> Predict:
    return lambda features: booster.inplace_predict(to_matrix(features))
