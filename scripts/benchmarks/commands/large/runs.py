"""Each contestant's fit until it reaches the goal for the test loss. The command runs each in a fresh process."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from benchmarks.commands.speed.race import fill_file_cache, held_out_loss, loss_of
from benchmarks.contestants import Job, Predict
from benchmarks.contestants.loading import features_of
from benchmarks.data.synthetic import TARGET, WEIGHT
from benchmarks.data.workloads import Workload
from benchmarks.local_cluster import local_client
from benchmarks.timing import timed

REFERENCE = "lightgbm-quantized"
MOST_ROUNDS = 300
# Peers are scored every two rounds, from 90% of the reference's rounds on.
_FIRST_CHECK, _CHECK_EVERY = 0.9, 2


class Point(NamedTuple):
    """The time that a fit has taken, and its test loss, after some number of rounds."""

    rounds: int
    seconds: float
    loss: float


@dataclass(frozen=True)
class Course:
    """The table, and the test loss or the time at which a run stops.

    The reference has no goal, and runs all the workload's rounds.
    """

    workload: Workload
    folders: dict[str, Path]
    goal: float | None = None
    most_seconds: float = np.inf
    keywords: dict[str, object] = field(default_factory=dict)


class Stopwatch:
    """Times a peer's rounds, and stands still while its test loss is computed."""

    def __init__(self, course: Course) -> None:
        self._course, self._start, self.points = course, time.perf_counter(), list[Point]()

    def should_stop(self, rounds: int, predict: Predict) -> bool:
        course, seconds = self._course, time.perf_counter() - self._start
        is_over = seconds > course.most_seconds
        if is_over or (rounds >= _FIRST_CHECK * course.workload.rounds and rounds % _CHECK_EVERY == 0):
            self.points.append(Point(rounds, seconds, held_out_loss(predict, course.folders["test"])))
            self._start = time.perf_counter() - seconds
            return is_over or (course.goal is not None and self.points[-1].loss <= course.goal)
        return False


def _job(course: Course) -> Job:
    fill_file_cache(course.folders["train"])
    rounds = course.workload.rounds if course.goal is None else MOST_ROUNDS
    return Job(course.folders["train"], replace(course.workload, rounds=rounds), None)


def _lightgbm(course: Course, **extra: object) -> list[Point]:
    import lightgbm

    from benchmarks.contestants.with_lightgbm import fit, predictor

    job, watch = _job(course), Stopwatch(course)

    def after_round(state: lightgbm.callback.CallbackEnv) -> None:
        if watch.should_stop(state.iteration + 1, predictor(state.model)):
            raise lightgbm.callback.EarlyStopException(state.iteration, [])

    fit(job, [after_round], use_quantized_grad=True, **extra)
    return watch.points


def _xgboost(course: Course) -> list[Point]:
    import xgboost

    from benchmarks.contestants.with_xgboost import predictor, train_in_memory

    job, watch = _job(course), Stopwatch(course)

    class Watcher(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: xgboost.Booster, epoch: int, evals_log: object) -> bool:
            return watch.should_stop(epoch + 1, predictor(model))

    train_in_memory(job, Watcher(), sampling_method="gradient_based", subsample=0.05)
    return watch.points


def _dboost(course: Course, on_cluster: bool) -> list[Point]:
    """An untimed fit finds the rounds that reach the goal, and loads the kernels. A fit of that many is timed."""
    import dboost
    from benchmarks.contestants.with_dboost import predictor

    folder, test = _job(course).folder, pq.read_table(course.folders["test"])
    task = {"weight": WEIGHT} if course.workload.is_regression else {}
    task |= {"objective": "multiclass"} if course.workload.classes > 2 else {}
    with local_client() if on_cluster else nullcontext() as client:
        train = partial(dboost.train, folder, TARGET, client=client, **task | course.keywords)
        probe = train(n_estimators=MOST_ROUNDS)
        stages = probe.staged_predict if course.workload.is_regression else probe.staged_predict_proba
        losses = enumerate((loss_of(test, stage) for stage in stages(features_of(test))), 1)
        rounds = next((number for number, loss in losses if loss <= course.goal), MOST_ROUNDS)
        model, seconds = timed(partial(train, n_estimators=rounds))
    return [Point(rounds, seconds, held_out_loss(predictor(model), course.folders["test"]))]


PEERS: dict[str, Callable[[Course], list[Point]]] = {
    REFERENCE: _lightgbm,
    "lightgbm-bagging": partial(_lightgbm, bagging_fraction=0.05, bagging_freq=10),
    "xgboost-gradient": _xgboost,
}
OURS: dict[str, Callable[[Course], list[Point]]] = {
    "dboost-threads": partial(_dboost, on_cluster=False),
    "dboost": partial(_dboost, on_cluster=True),
}
