"""The fits that keep their data on disk, each measured in a fresh process."""

import os
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.commands.disk.meter import Meter, Reading
from benchmarks.commands.speed.race import WARM_UP_ROUNDS, fill_file_cache, held_out_loss
from benchmarks.contestants import Job, Predict
from benchmarks.data.workloads import Workload
from benchmarks.isolation import run_isolated
from benchmarks.local_cluster import limited_client
from benchmarks.rss import TreePeak, high_water_mark

PEER = "xgboost"
MODES: dict[str, dict[str, object]] = {
    "exact": {},
    "sampled": {"subsample": "auto"},
}


@dataclass(frozen=True)
class Plan:
    workload: Workload
    folders: dict[str, Path]
    drop_cache: bool

    @property
    def warm_up(self) -> tuple[Path, Workload]:
        return self.folders["warm-up"], replace(self.workload, rounds=WARM_UP_ROUNDS)


@dataclass(frozen=True)
class Cost:
    first_round_seconds: float
    per_round: Reading
    process_peak: int
    """The peak memory of the largest process that trains, in bytes."""
    total_peak: int
    """The peak of the summed memory of all processes, in bytes."""
    test_loss: float


def measure_cost(name: str, plan: Plan) -> Cost:
    measure = _measure_xgboost if name == PEER else partial(_measure_dboost, MODES[name])
    # Pages go beside the data, because the system's temporary folder may be small or held in RAM.
    with tempfile.TemporaryDirectory(prefix="pages-", dir=plan.folders["train"].parent) as scratch:
        fill_file_cache(plan.folders["train"])
        return run_isolated(partial(measure, plan, Path(scratch)))


def _measure_dboost(keywords: dict[str, object], plan: Plan, scratch: Path) -> Cost:
    from benchmarks.contestants.with_dboost import predictor, train

    with limited_client(scratch) as client:
        train(*plan.warm_up, client=client, **keywords)
        pids = list(client.run(os.getpid).values())
        meter = Meter(pids, scratch if plan.drop_cache else None)
        with TreePeak() as peak:
            model = train(
                plan.folders["train"], plan.workload, client=client, callbacks=[meter.end_round], **keywords
            )
        return _cost(meter, pids, peak, predictor(model), plan)


def _measure_xgboost(plan: Plan, scratch: Path) -> Cost:
    from benchmarks.contestants.with_xgboost_on_disk import fit

    fit(Job(*plan.warm_up, None), scratch / "warm-up", lambda: None)
    meter = Meter()
    with TreePeak() as peak:
        predict = fit(Job(plan.folders["train"], plan.workload, None), scratch / "train", meter.end_round)
    return _cost(meter, [os.getpid()], peak, predict, plan)


def _cost(meter: Meter, pids: list[int], peak: TreePeak, predict: Predict, plan: Plan) -> Cost:
    largest = max(map(high_water_mark, pids))
    loss = held_out_loss(predict, plan.folders["test"])
    return Cost(meter.readings[0].seconds, meter.per_round, largest, peak.bytes, loss)
