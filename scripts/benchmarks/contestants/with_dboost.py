"""dboost, on the cluster if the job has one and else on threads."""

from pathlib import Path

import numpy as np

import dboost
from benchmarks.contestants import Job, Predict
from benchmarks.data import workloads
from benchmarks.data.sparse import read_sparse
from benchmarks.data.synthetic import TARGET, WEIGHT
from dboost.storage.sources import Beside


def train(folder: Path, workload: workloads.Workload, **keywords: object) -> dboost.Model:
    best_first = {"max_leaves": workload.max_leaves} if workload.max_leaves else {}
    task = {"objective": "binary" if workload.is_binary else "multiclass"}
    if workload.is_regression:
        task = {"objective": "squared_error", "weight": WEIGHT}
    return dboost.train(
        Beside(sparse[0], {TARGET: sparse[1]}) if (sparse := read_sparse(folder)) else str(folder),
        target=TARGET,
        n_estimators=workload.rounds,
        max_depth=workload.max_depth,
        **workloads.DBOOST_SETTINGS | task | best_first | keywords,
    )


def fit(job: Job) -> Predict:
    return predictor(train(job.folder, job.workload, client=job.client))


def predictor(model: dboost.Model) -> Predict:
    if model.classes is None:
        return model.predict
    return lambda features: model.predict_proba(features)[:, np.argsort(model.classes)]
