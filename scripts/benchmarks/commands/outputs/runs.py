"""Each contestant's fit from Parquet to a test loss. All get the same learning rate, depth, bins and penalties."""

import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.commands.large.runs import Point
from benchmarks.commands.outputs.tables import Task
from benchmarks.commands.speed.race import fill_file_cache
from benchmarks.data.workloads import DBOOST_SETTINGS, VALUE_BINS
from benchmarks.local_cluster import THREADS, local_client
from benchmarks.timing import timed

REFERENCE = "lightgbm-quantized"
_MOST_ROUNDS = 10_000
_PATIENCE = 10


@dataclass(frozen=True)
class Course:
    """The tables, and the test loss or the time at which a run stops.

    The reference has no goal, and runs all the workload's rounds.
    """

    task: Task
    folders: dict[str, Path]
    goal: float = -np.inf
    most_seconds: float = np.inf

    def start(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the time at which reading began, and the training arrays."""
        fill_file_cache(self.folders["train"])
        return time.perf_counter(), *self.task.arrays(pq.read_table(self.folders["train"]))


def _lightgbm(course: Course) -> Point:
    """LightGBM has no multi-output regression, so each target gets a model, on features that are binned once."""
    import lightgbm

    from benchmarks.contestants.with_lightgbm import parameters_of

    task, (start, features, labels) = course.task, course.start()
    settings = parameters_of(task.workload) | {"num_threads": THREADS, "use_quantized_grad": True}
    settings |= {"objective": "regression", "num_class": 1} if task.is_regression else {}
    dataset, models = lightgbm.Dataset(features, params=settings).construct(), []
    for own in labels.T if task.is_regression else [labels]:
        models.append(lightgbm.train(settings, dataset.set_label(own.copy()), task.workload.rounds))
    seconds, (features, labels) = time.perf_counter() - start, task.test_arrays(course.folders["test"])
    predictions = np.column_stack([model.predict(features) for model in models])
    return Point(task.workload.rounds, seconds, task.loss(labels, predictions))


def _xgboost(course: Course, multi_strategy: str) -> Point:
    """The run lasts as long as the reference's. The first round that reached the goal is looked up afterwards."""
    import xgboost

    from benchmarks.contestants.with_xgboost import parameters_of

    task, (start, features, labels), seconds = course.task, course.start(), []

    class Clock(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
            seconds.append(time.perf_counter() - start)
            return seconds[-1] > course.most_seconds

    settings = parameters_of(task.workload) | {"nthread": THREADS, "multi_strategy": multi_strategy}
    settings |= {"objective": "reg:squarederror", "num_class": 0} if task.is_regression else {}
    matrix = xgboost.QuantileDMatrix(features, labels, max_bin=VALUE_BINS, nthread=THREADS)
    model = xgboost.train(settings, matrix, _MOST_ROUNDS, callbacks=[Clock()])
    features, labels = task.test_arrays(course.folders["test"])

    def loss_after(rounds: int) -> float:
        return task.loss(labels, model.inplace_predict(features, iteration_range=(0, rounds)))

    rounds = 1 + bisect_left(range(1, len(seconds)), True, key=lambda x: loss_after(x) <= course.goal)
    return Point(rounds, seconds[rounds - 1], loss_after(rounds))


def _dboost(course: Course, on_cluster: bool) -> Point:
    """An untimed fit finds the rounds that reach the goal, and loads the kernels. A fit of that many is timed."""
    import dboost

    task, (features, labels) = course.task, course.task.test_arrays(course.folders["test"])
    settings = DBOOST_SETTINGS | {"max_depth": task.workload.max_depth}
    settings |= {"objective": "squared_error" if task.is_regression else "multiclass"}
    test = pq.read_table(course.folders["test"])[: len(labels)]
    metric = "rmse" if task.is_regression else "log_loss"
    with local_client() if on_cluster else nullcontext() as client:
        train = partial(dboost.train, course.folders["train"], task.targets, client=client, **settings)
        probe = train(
            valid=test,
            eval_metric=metric,
            early_stopping_rounds=_PATIENCE,
            callbacks=[lambda state: state.metrics["valid"][metric] <= course.goal],
        )
        model, seconds = timed(partial(train, n_estimators=probe.best_iteration))
    predict = model.predict if task.is_regression else model.predict_proba
    return Point(probe.best_iteration, seconds, task.loss(labels, predict(features)))


PEERS: dict[str, Callable[[Course], Point]] = {
    REFERENCE: _lightgbm,
    "xgboost": partial(_xgboost, multi_strategy="one_output_per_tree"),
    "xgboost-vector": partial(_xgboost, multi_strategy="multi_output_tree"),
}
OURS: dict[str, Callable[[Course], Point]] = {
    "dboost-threads": partial(_dboost, on_cluster=False),
    "dboost": partial(_dboost, on_cluster=True),
}
