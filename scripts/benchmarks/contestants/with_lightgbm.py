"""LightGBM in memory, with and without quantised gradients, and on Dask."""

from collections.abc import Callable, Sequence

import lightgbm

from benchmarks.contestants import Job, Predict
from benchmarks.contestants.loading import (
    categorical_features,
    list_files,
    read_dask_arrays,
    read_folder,
    to_matrix,
)
from benchmarks.data import workloads
from benchmarks.local_cluster import THREADS


def fit(job: Job, callbacks: Sequence[Callable[..., None]] = (), **extra: object) -> Predict:
    dataset = lightgbm.Dataset(**read_folder(job.folder), categorical_feature=_categories(job))
    parameters = parameters_of(job.workload) | {"num_threads": THREADS} | extra
    return predictor(lightgbm.train(parameters, dataset, job.workload.rounds, callbacks=list(callbacks)))


def fit_quantized(job: Job) -> Predict:
    return fit(job, use_quantized_grad=True)


def fit_on_dask(job: Job) -> Predict:
    kind = lightgbm.DaskLGBMRegressor if job.workload.is_regression else lightgbm.DaskLGBMClassifier
    estimator = kind(
        client=job.client,
        n_estimators=job.workload.rounds,
        tree_learner="data",
        **parameters_of(job.workload),
    )
    arrays = read_dask_arrays(list_files(job.folder), job.client)
    estimator.fit(arrays["data"], arrays["label"], arrays.get("weight"), categorical_feature=_categories(job))
    return predictor(estimator.booster_)


def _categories(job: Job) -> list[int] | str:
    return [
        index for index, is_category in enumerate(categorical_features(job.folder)) if is_category
    ] or "auto"


def parameters_of(workload: workloads.Workload) -> dict[str, object]:
    multiclass = {"objective": "multiclass", "num_class": workload.classes}
    objectives = {0: {"objective": "regression"}, 2: {"objective": "binary"}}
    return objectives.get(workload.classes, multiclass) | {
        **workloads.PENALTIES,
        "learning_rate": workloads.TREES["learning_rate"],
        "max_depth": workload.max_depth or -1,
        "num_leaves": workload.max_leaves or 2**workload.max_depth,
        "max_bin": workloads.VALUE_BINS,
        "min_child_samples": workloads.TREES["min_samples_leaf"],
        "verbosity": -1,
    }


def predictor(booster: lightgbm.Booster) -> Predict:
    return lambda features: booster.predict(to_matrix(features))
