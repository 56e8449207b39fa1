"""A cost model of training, fitted to some runs and checked on one more."""

import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy.optimize import nnls

from benchmarks.contestants.with_dboost import train
from benchmarks.data.synthetic import ensure_dataset
from benchmarks.data.workloads import Workload
from benchmarks.options import COUNT, data_dir_option
from benchmarks.report import format_table, print_heading
from dboost.learning.quantisation import MANY_ROWS
from faults.cluster import ForkedCluster, forked_cluster


class Run(NamedTuple):
    rows: int
    features: int
    workers: int

    @property
    def terms(self) -> list[float]:
        worker_rows = self.rows / self.workers
        return [worker_rows * self.features, worker_rows, self.features, 1.0]


TERMS = ["Cell of a worker", "Row of a worker", "Feature", "Fixed"]
SHAPES = [(300_000, 8), (300_000, 200), (4_000_000, 8)]
FITTED = [
    *(Run(*shape, workers=1) for shape in [*SHAPES, (1_000_000, 28)]),
    *(Run(*shape, workers=2) for shape in [*SHAPES, (4_000_000, 28)]),
]
CHECKED = Run(2_000_000, 100, 2)


@click.command()
@click.option("--rounds", type=COUNT, default=20, help="How many are measured, after the first.")
@data_dir_option
def sizing(rounds: int, data_dir: Path) -> None:
    """Fit the seconds until the first round, and of each later one, to the shape of a table and a cluster.

    Trees have depth 6, and pages stay in memory. The last run is predicted and not fitted to.
    """
    print_heading(f"{rounds} rounds after the first", cluster=False)
    with forked_cluster(0) as cluster:
        seconds = np.array([_measure(run, rounds, cluster, data_dir) for run in [*FITTED, CHECKED]])
    terms = np.array([run.terms for run in [*FITTED, CHECKED]])
    # Dividing by the time makes every run's relative error count alike.
    costs = np.array([nnls(terms[:-1] / own[:-1, None], np.ones(len(FITTED)))[0] for own in seconds.T]).T
    lines = [[name, *(f"{x:.3g}" for x in own)] for name, own in zip(TERMS, costs, strict=True)]
    click.echo(format_table(["Each", "To the first round (s)", "A round (s)"], lines))
    lines = [
        [
            f"{run.rows:,} x {run.features} on {run.workers}",
            *(f"{x:.3g}" for x in np.ravel([took, modelled], "F")),
        ]
        for run, took, modelled in zip([*FITTED, CHECKED], seconds, terms @ costs, strict=True)
    ]
    click.echo("\n" + format_table(["Run", "To the first round (s)", "Model", "A round (s)", "Model"], lines))


def _measure(run: Run, rounds: int, cluster: ForkedCluster, data_dir: Path) -> tuple[float, float]:
    workload, warm_up = Workload(run.rows, run.features, rounds=rounds + 1), Workload(MANY_ROWS, rounds=2)
    folder = ensure_dataset(data_dir, workload, "train")
    cluster.resize(run.workers)
    train(ensure_dataset(data_dir, warm_up, "train"), warm_up, client=cluster.client)
    times = [time.perf_counter()]
    train(folder, workload, client=cluster.client, callbacks=[lambda _: times.append(time.perf_counter())])
    return times[1] - times[0], (times[-1] - times[1]) / rounds
